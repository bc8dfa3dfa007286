"""Typed Python functions, plain or async, as tools."""

import datetime
import enum
import functools
import inspect
import re
import typing
from collections.abc import AsyncIterator, Callable
from pathlib import PurePath
from types import CodeType, MethodType, NoneType
from typing import TYPE_CHECKING, Any, overload

from agentnb.errors import ToolError, UsageError, require
from agentnb.messages import Json
from agentnb.tools.protocol import ToolCall, ToolResult
from agentnb.tools.results import result_of
from agentnb.tools.schemas import portable_schema, with_own_names

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

Function = Callable[..., Any]
Approve = bool | Callable[..., bool]
ALL_ARGUMENTS = ("arguments", "args", "input", "_")  # what a predicate may call the dict of a call's arguments
PLAIN = (str, int, float, enum.Enum, NoneType, PurePath, datetime.date, datetime.time, datetime.timedelta)
DEFAULTS = {"description": None, "approve": False, "idempotent": False, "parallel": True, "effects": True}
IN_ORDER = "in order"
NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
# Where a docstring describes the parameters: in Google's style, NumPy's, and Sphinx's or Epydoc's.
PARAMETER_NOTES = re.compile(
    r"^(Args|Arguments|Parameters|Params):(\n+[ \t].*)+\n*"
    r"|^(Args|Arguments|Parameters|Params)\n-+(\n(?!.+\n-+$).*)*\n*"
    r"|^[:@](param|type) .*(\n[ \t].*)*\n?",
    re.MULTILINE,
)


def check_tool_name(name: str) -> str:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise UsageError(
            f"A tool's name is 1 to 128 ASCII letters, digits, _ or -, not {name!r}. Give it one with name=."
        )
    return name


def explain(error: "ValidationError") -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors())


class FunctionTool:
    """A function as a tool, still callable. One made from another tool has that one's options, unless given others."""

    def __init__(self, function: Function, **options: Any) -> None:
        if not callable(function):
            raise UsageError(f"nb.tool takes a function, and then options such as name=, not {function!r:.60}.")
        self.function = function
        self._described = described = function.func if isinstance(function, functools.partial) else function
        functools.update_wrapper(self, function, updated=())
        name = getattr(described, "__name__", type(described).__name__)
        defaults = {"name": name, **DEFAULTS}
        if unknown := options.keys() - defaults.keys():
            raise UsageError(f"A tool has no option {min(unknown)}. It has: {', '.join(defaults)}.")
        self._options: Json = options_within(function) | options
        options = defaults | self._options
        self.name = check_tool_name(options["name"] or name)
        self.description: str | None = options["description"]
        self.approve: Approve = options["approve"]
        self.idempotent: bool = options["idempotent"]
        self.effects: bool = options["effects"]
        self.lane = None if options["parallel"] else IN_ORDER
        require(self.effects, bool, "effects= takes True or False")
        if not (isinstance(self.approve, bool) or callable(self.approve)):
            raise UsageError(f"approve is True, False or a function of the arguments, not {self.approve!r:.60}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool":
        """Bind the function to an instance, as for any method."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return FunctionTool(MethodType(self.function, instance), **self._options)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @functools.cached_property
    def definition(self) -> Json:
        import docstring_parser
        from pydantic import PydanticUserError

        try:
            schema = self._arguments.model_json_schema()
        except PydanticUserError as error:
            reason = re.split(r"\. |\n", error.message)[0]
            raise UsageError(f"The parameters of {self.name} must have types that JSON can carry. {reason}.") from None
        if callable(self.approve) and not schema.get("additionalProperties"):
            self._predicate_on(dict.fromkeys([*self._bound, *schema["properties"]]))  # fails now, before a step is paid
        docs = inspect.getdoc(self._described) or ""
        notes = {parameter.arg_name: parameter.description for parameter in docstring_parser.parse(docs).params}
        schema.pop("title", None)
        for name, described in schema["properties"].items():
            described.pop("title", None)
            if notes.get(name):
                described.setdefault("description", notes[name])
        description = self.description or (PARAMETER_NOTES.sub("", docs) if notes else docs).strip() or self.name
        return {"name": self.name, "description": description, "input_schema": portable_schema(schema)}

    def may_use_state(self, session_has_state: bool) -> bool:
        """Tell from its code whether it is likely to. One that reaches the state unforeseen waits its turn there."""
        return self._reaches_the_call and (session_has_state or "state" in self._names)

    @property
    def is_async(self) -> bool:
        code = self._code
        return bool(code and code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))

    @functools.cached_property
    def _code(self) -> CodeType | None:
        function = inspect.unwrap(self._described)
        return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)

    @functools.cached_property
    def _names(self) -> set[str]:
        return names_in(self._code)

    @functools.cached_property
    def _reaches_the_call(self) -> bool:
        return "current_call" in self._names or any(map(takes_the_call, self._parameters.values()))

    def needs_approval(self, input: Json) -> bool:
        if isinstance(self.approve, bool):
            return self.approve
        try:
            arguments = self._bound | self._validated(input)
        except ToolError:
            return False  # the call will be refused
        return bool(self._predicate_on(arguments)())

    def _predicate_on(self, arguments: Json) -> Callable[[], object]:
        assert callable(self.approve)
        parameters = list(inspect.signature(self.approve).parameters.values())
        given = dict(arguments) if any(p.kind is p.VAR_KEYWORD for p in parameters) else {}
        offered, positional = dict.fromkeys(ALL_ARGUMENTS, arguments) | arguments, []
        for p in parameters:
            if p.kind is p.VAR_POSITIONAL:
                positional = [] if given else [arguments]
            elif p.kind is not p.VAR_KEYWORD and p.name in offered:
                given[p.name] = offered[p.name]
            elif p.kind is not p.VAR_KEYWORD and p.default is p.empty:  # a guess at what it means could open the gate
                raise UsageError(
                    f"The approve= function of {self.name} takes `{p.name}`, which the call does not have. It may take "
                    f"the tool's parameters by name ({', '.join(arguments)}), or `arguments` for them all as a dict."
                )
        return functools.partial(self.approve, *positional, **given)

    def invoke(self, input: Json, call: ToolCall) -> ToolResult:
        arguments = self._validated(input)
        arguments |= {name: call for name, parameter in self._parameters.items() if takes_the_call(parameter)}
        positional = [arguments.pop(name) for name, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
        value = self.function(*positional, **arguments)
        if inspect.isasyncgen(value):
            value = all_of(value)
        return result_of(call._harness.await_(value) if inspect.isawaitable(value) else value, call)

    def _validated(self, input: Json) -> Json:
        from pydantic import ValidationError

        try:
            model = self._arguments.model_validate(with_own_names(input, self._parameters))
        except ValidationError as error:
            raise ToolError(f"Wrong arguments for {self.name}. {explain(error)}") from None
        fields = type(model).model_fields.items()
        return {str(field.alias): getattr(model, key) for key, field in fields} | (model.model_extra or {})

    @property
    def _bound(self) -> Json:
        """The arguments that a partial has bound. They may be secret, so the model neither sees nor changes them."""
        return self.function.keywords if isinstance(self.function, functools.partial) else {}

    @functools.cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        try:
            parameters = inspect.signature(self.function, eval_str=True).parameters
        except (NameError, ValueError) as error:
            raise UsageError(f"Cannot read the parameters of {self.name}: {error}.") from None
        return {name: parameter for name, parameter in parameters.items() if name not in self._bound}

    @functools.cached_property
    def _arguments(self) -> "type[BaseModel]":
        from pydantic import ConfigDict, Field, create_model

        fields: Json = {}
        for name, p in self._parameters.items():
            if not takes_the_call(p) and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                kind = Any if p.annotation is p.empty else p.annotation
                # Aliases let a parameter have any name, `json` and `_x` too.
                annotated = typing.Annotated[kind, Field(alias=name)]  # type: ignore[valid-type]
                fields[f"argument_{len(fields)}"] = (annotated, default_of(p))
        takes_more = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        config = ConfigDict(extra="allow" if takes_more else "forbid", arbitrary_types_allowed=True)
        return create_model(self.name, __config__=config, **fields)


def options_within(function: Any) -> Json:
    """Find the options of the tool that `function` wraps. A decorator must not take its need for approval away."""
    inner = inspect.unwrap(function, stop=lambda wrapper: isinstance(wrapper, FunctionTool))
    if isinstance(inner, functools.partial):
        return options_within(inner.func)
    return inner._options if isinstance(inner, FunctionTool) else {}


def names_in(code: object) -> set[str]:
    return {*code.co_names}.union(*map(names_in, code.co_consts)) if isinstance(code, CodeType) else set()


def takes_the_call(parameter: inspect.Parameter) -> bool:
    return parameter.annotation is ToolCall or typing.get_args(parameter.annotation) == (ToolCall, NoneType)


def default_of(parameter: inspect.Parameter) -> Any:
    """Give a parameter's default for its schema. A table or a cache is the user's: it is neither shown nor copied."""
    from pydantic.fields import Field, FieldInfo
    from pydantic_core import to_jsonable_python

    if parameter.default is parameter.empty:
        return ...
    default = parameter.default
    if isinstance(default, (*PLAIN, FieldInfo)):
        return default
    is_short = isinstance(default, list | tuple) and len(default) <= 20 and all(isinstance(x, PLAIN) for x in default)
    shown = {"default": to_jsonable_python(default)} if is_short else None
    return Field(default_factory=lambda: default, json_schema_extra=shown)


async def all_of(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


@overload
def tool(function: Function, /, **options: Any) -> FunctionTool: ...
@overload
def tool(**options: Any) -> Callable[[Function], FunctionTool]: ...
def tool(function: Function | None = None, /, **options: Any) -> Any:
    """Give a function options as a tool.

    approve: True, or a predicate on the arguments: the run pauses until the user decides.
    idempotent: a call that a crash cut short may be made again.
    effects: False says that it changes nothing but `call.state`, so experiments may call it as often as they like.
    parallel: False keeps its calls in the model's order, instead of running them at once.
    name, description: instead of the function's name and docstring.
    """
    return functools.partial(FunctionTool, **options) if function is None else FunctionTool(function, **options)
