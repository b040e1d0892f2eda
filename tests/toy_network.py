from torch import nn


class Network(nn.Sequential):
    def __init__(self, dropout):
        super().__init__(
            nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout), nn.Linear(4, 1)
        )

    def forward(self, pixels):
        return super().forward((pixels.float() / 128 - 1).permute(0, 3, 1, 2))
