"""The requests and answers of LibreTranslate's API, with the fields that we add."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

MAX_TEXTS = 1000

Texts = str | Annotated[list[str], Field(max_length=MAX_TEXTS)]


class Keyed(BaseModel):
    api_key: str = Field("", description="Needed if the server has one.")


class OneText(Keyed):
    q: str = Field(description="A text.", examples=["The dog has seen the ball."])


class Translate(Keyed):
    q: Texts = Field(
        description=f"A text, or a list of up to {MAX_TEXTS}.",
        examples=["The dog has seen the ball."],
    )
    source: str = Field(description="A code from /languages, or auto.", examples=["auto"])
    target: str = Field(description="A code from /languages.", examples=["de"])
    format: Literal["text"] = "text"
    alternatives: int = Field(0, ge=0, description="The most further translations to give.")
    prefix: Texts = Field("", description="How the translation must start; or one for each text.")
    suffix: Texts = Field("", description="How it must end.")


class Detected(BaseModel):
    language: str
    confidence: float = Field(description="From 0 to 100.")


class Translated(BaseModel):
    """If `q` is a list, each field is a list with an entry for each text."""

    translatedText: str | list[str]
    direction: str | list[str] = Field(description="Which wrote it: l2r, r2l, both, mixed or copy.")
    alternatives: list[str] | list[list[str]] | None = None
    detectedLanguage: Detected | list[Detected] | None = Field(None, description="For auto.")
    truncated: bool | list[bool] | None = Field(None, description="If an output met its limit.")
    shortened: bool | list[bool] | None = Field(None, description="If a summariser read in part.")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


class Health(BaseModel):
    status: Literal["ok", "compiling"]


class Error(BaseModel):
    error: str
