"""The types of the settings that several tasks have. Each also takes the text that a command line gives."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from facetell.media.ops import op_named


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _known_ops(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(op_named(name).name for name in names)


Colour = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=3, max_length=3)]
Counts = Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed), Field(min_length=1)]
Detector = Literal["yunet", "retinaface", "mtcnn"]
Indices = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
OpNames = Annotated[Names, AfterValidator(_known_ops)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=2048)]
