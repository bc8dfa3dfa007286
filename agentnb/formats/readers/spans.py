"""OpenTelemetry spans, out of the wrappers that exporters and backends put them in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from agentnb.formats.readers import fields
from agentnb.formats.readers.conversation import Malformed
from agentnb.formats.readers.fields import objects, optional, required, section
from agentnb.messages import Json

RESOURCES = ("resourceSpans", "resource_spans", "batches")  # the last is Tempo's
SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


class Span(NamedTuple):
    id: str  # with its trace's
    parent: str | None
    start: float | None
    end: float | None
    attributes: Json
    error: str | None


def holds_spans(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if isinstance(traces := value.get("data"), list) and traces:
        value = traces[0] if isinstance(traces[0], dict) else {}
    if isinstance(value.get("trace"), dict):
        value = value["trace"]
    first = batches[0] if isinstance(batches := value.get("batches"), list) and batches else None
    return (
        any(name in value for name in RESOURCES[:2])
        or (isinstance(first, dict) and any(name in first for name in SCOPES))
        or value.keys() >= {"traceID", "spans"}
        or value.keys() >= {"context", "attributes", "start_time"}
    )


def spans_in(value: Any) -> Iterator[Span]:
    if not isinstance(value, dict):
        raise Malformed(f"expected spans, not {value!r:.40}")
    if "context" in value:
        yield from_sdk(value)
    elif "data" in value or "spans" in value:
        for trace in objects(value, "data") or [value]:
            yield from map(from_jaeger, objects(trace, "spans"))
    else:
        for resource in under(section(value, "trace") or value, RESOURCES):
            for scope in under(resource, SCOPES):
                yield from map(from_otlp, objects(scope, "spans"))


def under(holder: Json, names: tuple[str, ...]) -> list[Json]:
    return [member for name in names for member in objects(holder, name)]


def from_otlp(span: Json) -> Span:
    def field(camel: str, snake: str) -> Any:
        return span.get(camel, span.get(snake))

    trace, parent, status = (
        field("traceId", "trace_id"),
        field("parentSpanId", "parent_span_id"),
        section(span, "status"),
    )
    failed = status.get("code") in (2, "STATUS_CODE_ERROR")
    return Span(
        f"{trace} {field('spanId', 'span_id')}",
        f"{trace} {parent}" if parent else None,
        seconds(field("startTimeUnixNano", "start_time_unix_nano"), 1e9),
        seconds(field("endTimeUnixNano", "end_time_unix_nano"), 1e9),
        mapping(objects(span, "attributes")),
        optional(status, "message", str) or "It failed." if failed else None,
    )


def mapping(pairs: list[Json]) -> Json:
    return {required(pair, "key", str): plain(section(pair, "value")) for pair in pairs}


def plain(value: Json) -> Any:
    """Unwrap one of OTLP's typed values."""
    for kind, given in value.items():
        if kind in ("arrayValue", "array_value"):
            return [plain(member) for member in objects(section(value, kind), "values")]
        if kind in ("kvlistValue", "kvlist_value"):
            return mapping(objects(section(value, kind), "values"))
        is_integer = kind in ("intValue", "int_value") and isinstance(given, str)
        return int(given) if is_integer and given.isdecimal() and len(given) < 20 else given
    return None


def from_jaeger(span: Json) -> Span:
    tags = {required(tag, "key", str): tag.get("value") for tag in objects(span, "tags")}
    parents = [f"{ref.get('traceID')} {ref.get('spanID')}" for ref in objects(span, "references")]
    start, duration = seconds(span.get("startTime"), 1e6), seconds(span.get("duration"), 1e6)
    error = fields.as_text(tags.get("otel.status_description")) or "It failed." if tags.get("error") else None
    end = None if start is None else fields.time_of(start + (duration or 0))
    return Span(f"{span.get('traceID')} {span.get('spanID')}", next(iter(parents), None), start, end, tags, error)


def from_sdk(span: Json) -> Span:
    """Read what the Python SDK's `to_json` and console exporter write."""
    context, status, parent = section(span, "context"), section(span, "status"), span.get("parent_id")
    error = optional(status, "description", str) or "It failed." if status.get("status_code") == "ERROR" else None
    trace, times = context.get("trace_id"), [fields.time_of(span.get(name)) for name in ("start_time", "end_time")]
    own_id, attributes = f"{trace} {context.get('span_id')}", section(span, "attributes")
    return Span(own_id, f"{trace} {parent}" if parent else None, times[0], times[1], attributes, error)


def seconds(value: Any, per_second: float) -> float | None:
    try:
        return None if value is None else fields.time_of(float(value) / per_second)
    except (ValueError, TypeError, OverflowError):
        raise Malformed(f"{value!r:.40} is not a time") from None
