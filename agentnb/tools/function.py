"""Typed Python functions, plain or async, as tools."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from agentnb.errors import ToolError, UsageError
from agentnb.messages import Json
from agentnb.sharing import code_fingerprint
from agentnb.tools.protocol import Outcome, ToolCall
from agentnb.tools.results import outcome_of

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

Function = Callable[..., Any]
Approve = bool | Callable[..., bool]
NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def check_tool_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise UsageError(
            f"A tool's name is 1 to 128 ASCII letters, digits, _ or -, not {name!r}. Give it one with name=."
        )
    return name


def explain(error: "ValidationError") -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors())


class FunctionTool:
    """Calling it calls the function."""

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        approve: Approve = False,
        idempotent: bool = False,
        parallel: bool = True,
    ) -> None:
        self.function = function
        self._described = described = function.func if isinstance(function, functools.partial) else function
        functools.update_wrapper(self, function, updated=())
        self.name = check_tool_name(name or getattr(described, "__name__", type(described).__name__))
        self.description = description
        self.approve = approve
        self.idempotent = idempotent
        self.lane = None if parallel else "in order"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def code(self) -> str | None:
        return code_fingerprint(self.function)

    @functools.cached_property
    def definition(self) -> Json:
        import docstring_parser
        from pydantic import PydanticUserError

        docs = docstring_parser.parse(inspect.getdoc(self._described) or "")
        try:
            schema = self._arguments.model_json_schema()
        except PydanticUserError as error:
            reason = re.split(r"\. |\n", error.message)[0]
            raise UsageError(f"The parameters of {self.name} must have types that JSON can carry. {reason}.") from None
        schema.pop("title", None)
        notes = {parameter.arg_name: parameter.description for parameter in docs.params}
        for name, described in schema["properties"].items():
            described.pop("title", None)
            if notes.get(name):
                described.setdefault("description", notes[name])
        description = self.description or (docs.description or "").strip() or self.name
        return {"name": self.name, "description": description, "input_schema": schema}

    def needs_approval(self, input: Json) -> bool:
        if isinstance(self.approve, bool):
            return self.approve
        try:
            arguments = self._validated(input)
        except ToolError:
            return False  # the call will be refused
        # The predicate takes any of the tool's parameters by name, or else all of them as one dict.
        wanted = inspect.signature(self.approve).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
            return bool(self.approve(**arguments))
        if len(wanted) == 1 and next(iter(wanted)).name not in arguments:
            return bool(self.approve(arguments))
        return bool(self.approve(**{p.name: arguments[p.name] for p in wanted if p.name in arguments}))

    def invoke(self, input: Json, call: ToolCall) -> Outcome:
        arguments = self._validated(input)
        arguments |= {name: call for name, parameter in self._parameters.items() if parameter.annotation is ToolCall}
        positional = [arguments.pop(name) for name, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
        value = self.function(*positional, **arguments)
        return outcome_of(call._harness.await_(value) if inspect.isawaitable(value) else value)

    def _validated(self, input: Json) -> Json:
        from pydantic import ValidationError

        try:
            model = self._arguments.model_validate(input)
        except ValidationError as error:
            raise ToolError(f"Wrong arguments for {self.name}. {explain(error)}") from None
        fields = type(model).model_fields.items()
        return {str(field.alias): getattr(model, key) for key, field in fields} | (model.model_extra or {})

    @functools.cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        try:
            parameters = inspect.signature(self.function, eval_str=True).parameters
        except (NameError, ValueError) as error:
            raise UsageError(f"Cannot read the parameters of {self.name}: {error}.") from None
        # What a partial has bound, perhaps a secret, is not the model's to see or change.
        bound = self.function.keywords if isinstance(self.function, functools.partial) else {}
        return {name: parameter for name, parameter in parameters.items() if name not in bound}

    @functools.cached_property
    def _arguments(self) -> "type[BaseModel]":
        from pydantic import ConfigDict, Field, create_model

        fields: Json = {}
        for name, p in self._parameters.items():
            if p.annotation is not ToolCall and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                kind = Any if p.annotation is p.empty else p.annotation
                # Aliases let a parameter have any name, `json` and `_x` too.
                annotated = typing.Annotated[kind, Field(alias=name)]  # type: ignore[valid-type]
                fields[f"argument_{len(fields)}"] = (annotated, ... if p.default is p.empty else p.default)
        takes_more = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        config = ConfigDict(extra="allow" if takes_more else "forbid", arbitrary_types_allowed=True)
        return create_model(self.name, __config__=config, **fields)


@overload
def tool(function: Function, /, **options: Any) -> FunctionTool: ...
@overload
def tool(**options: Any) -> Callable[[Function], FunctionTool]: ...
def tool(function: Function | None = None, /, **options: Any) -> Any:
    """Give a function options as a tool.

    approve: True, or a predicate on the arguments: the run pauses until the user decides.
    idempotent: a call that a crash cut short may be made again.
    parallel: False keeps its calls in the model's order, instead of running them at once.
    name, description: instead of the function's name and docstring.
    """
    return FunctionTool(function, **options) if function else lambda function: FunctionTool(function, **options)
