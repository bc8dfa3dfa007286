"""Google's Gemini API: its rules for contents and thought signatures, and replies as JSON or as chunks."""

import base64

from tests.standin.common import digest, new_id, pieces, require, require_unicode, tokens
from tests.standin.turns import http_error

PARAMETERS = {"model", "stream", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}
FINISH_REASONS = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}
STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
# What Google documents for a call that another model made.
UNSIGNED = {b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go"}


class GeminiApi:
    def check(self, body, window):
        for name in body:
            require(name in PARAMETERS, f'Invalid JSON payload received. Unknown name "{name}"')
        require_unicode(body)
        _check_contents(body["contents"])
        if (size := tokens([body.get(key, "") for key in ("systemInstruction", "tools", "contents")])) > window:
            said = f"The input token count ({size}) exceeds the maximum number of tokens allowed ({window})."
            raise http_error(400, said)
        return size

    def answer(self, body, size, turn):
        """The whole response, and its usage in the Messages API's words."""
        parts = [_part(block) for block in turn.blocks]
        if first := next((part for part in parts if "functionCall" in part), None):
            first["thoughtSignature"] = base64.b64encode(_signature(first)).decode()
        produced = max(1, tokens(parts))
        finish = FINISH_REASONS.get(turn.stop_reason, "STOP")
        response = {
            "responseId": new_id("response"),
            "modelVersion": body["model"],
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "usageMetadata": {
                "promptTokenCount": size,
                "candidatesTokenCount": produced,
                "totalTokenCount": size + produced,
            },
        }
        cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
        return response, {"input_tokens": size, **cache, "output_tokens": produced}

    def events(self, response, turn):
        (candidate,) = response["candidates"]
        parts = [piece for part in candidate["content"]["parts"] for piece in _pieces(part, turn)]
        size = response["usageMetadata"]["promptTokenCount"]
        so_far = {**response, "usageMetadata": {"promptTokenCount": size, "totalTokenCount": size}}
        for part in parts[:-1]:
            yield {**so_far, "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        if turn.error:
            yield self.error(turn.error)
        elif not turn.cut:
            yield {**response, "candidates": [{**candidate, "content": {"role": "model", "parts": parts[-1:]}}]}

    def error(self, error):
        in_stream = {"overloaded_error": 503, "rate_limit_error": 429, "invalid_request_error": 400}
        status = in_stream.get(error.type, 500) if error.status == 200 else error.status
        return {"error": {"code": status, "message": error.message, "status": STATUSES.get(status, "INTERNAL")}}


def _check_contents(contents):
    require(contents, "contents is not specified")
    asked = max((index for index, content in enumerate(contents) if _is_prompt(content)), default=0)
    for index, (content, after) in enumerate(zip(contents, [*contents[1:], {"parts": []}], strict=True)):
        require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
        require(content["parts"], "contents.parts must not be empty")
        calls = [part for part in content["parts"] if "functionCall" in part]
        answers = [part["functionResponse"]["name"] for part in after["parts"] if "functionResponse" in part]
        require(
            sorted(answers) == sorted(call["functionCall"]["name"] for call in calls),
            "Please ensure that the number of function response parts is equal to the number of function call parts.",
        )
        if calls and index > asked:
            require("thoughtSignature" in calls[0], "Function call is missing a thought_signature.")
        if calls and "thoughtSignature" in calls[0]:
            signature = base64.urlsafe_b64decode(calls[0]["thoughtSignature"])
            require(signature in {_signature(calls[0]), *UNSIGNED}, "Corrupted thought signature.")


def _is_prompt(content):
    return content["role"] == "user" and not any("functionResponse" in part for part in content["parts"])


def _signature(part):
    return digest(part["functionCall"]["name"]).encode()


def _part(block):
    match block["type"]:
        case "thinking":
            return {"text": block["thinking"], "thought": True}
        case "tool_use":
            return {"functionCall": {"name": block["name"], "args": block["input"]}}
    return {"text": block["text"]}


def _pieces(part, turn):
    return [{**part, "text": piece} for piece in pieces(part["text"], turn)] if "text" in part else [part]
