"""The JSON Schema of recipes, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from packager.recipe.model import RecipeFile


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and a title that repeats the key helps nobody."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def recipe_schema() -> dict[str, Any]:
    schema = RecipeFile.model_json_schema(schema_generator=_ForToml)
    # A plugin's source kind is any further key, with text as its value.
    schema["$defs"]["SourceTable"]["additionalProperties"] = {"type": "string"}
    return {"$schema": _ForToml.schema_dialect, **schema}
