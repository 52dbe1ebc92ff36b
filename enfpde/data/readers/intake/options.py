"""What a user may say about data whose files do not say it."""

from pydantic import Field, field_validator

from enfpde.geometry.outlines import require_geometry
from enfpde.settings import Settings


class ImportOptions(Settings):
    variables: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    geometry: str | None = None
    cycle: int | None = Field(None, ge=2)
    skip: int = Field(0, ge=0)
    select: dict[str, str] = Field(default_factory=dict)
    take: int | None = Field(None, ge=1)
    withhold: float | None = Field(None, gt=0, lt=1)

    @field_validator("geometry")
    @classmethod
    def _is_known(cls, geometry: str | None) -> str | None:
        if geometry:
            require_geometry(geometry.lower())
        return geometry and geometry.lower()
