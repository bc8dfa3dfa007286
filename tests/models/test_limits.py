"""What a model can take is learned from its server, and each request is kept within it."""

import base64
import io

import pytest
from PIL import Image
from pypdf import PdfWriter

import agentnb as nb
from agentnb.context.media import MAX_PICTURES
from agentnb.context.rendering import size_of
from agentnb.harness import runs
from agentnb.harness.wake import Options
from agentnb.models.http_errors import from_status
from tests.helpers import of_kind
from tests.standin import call, http_error

LOCAL = ["qwen3", "openai:qwen3", "openai-chat:qwen3"]
LLAMA_CPP = {"/props": {"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": False}}}
OLLAMA = {
    "/api/tags": {"models": [{"name": "qwen3:latest"}]},
    "/api/show": {"capabilities": ["completion", "tools"]},
    "/api/generate": {"done_reason": "load"},
    "/api/ps": {"models": [{"name": "qwen3:latest", "context_length": 4096}]},
}
VLLM = {"/v1/models": {"data": [{"id": "other", "max_model_len": 1000}, {"id": "qwen3", "max_model_len": 32768}]}}


def plot():
    """Draw."""
    return Image.new("RGB", (4, 4))


def agent(model, **options):
    return nb.Agent(model, tools=[plot], sandbox=False, **options)


def pdf(pages):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    writer.write(file)
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(file.getvalue()).decode()}
    return {"type": "document", "source": source}


@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize(("pages", "window"), [(LLAMA_CPP, 8192), (OLLAMA, 4096), (VLLM, 32768), ({}, 128_000)])
def test_the_window_is_the_servers(api, session, name, pages, window):
    api.pages = pages
    api.script("Hi.")
    session.run("Hi.", agent=agent(name))
    assert nb.model(name).context_window == window
    assert of_kind(session, "step_started")[0].body.max_tokens == min(window // 4, 16_000)


@pytest.mark.parametrize("name", ["qwen3", "openai-chat:qwen3"])
def test_a_refusal_teaches_the_window(api, session, name):
    api.window = 3000
    api.respond = lambda body: "word " * 600
    for _ in range(12):
        session.run("More.", agent=agent(name))
    assert (len(of_kind(session, "step_failed")), nb.model(name).context_window) == (1, 3000)


@pytest.mark.parametrize("name", [*LOCAL, "ollama:qwen3"])
def test_ollama_is_never_sent_what_it_would_cut(api, session, name):
    api.pages = OLLAMA
    api.respond = lambda body: "Hi."
    with pytest.raises(nb.ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
        session.run("word " * 4000, agent=agent(nb.model(name, context_window=32_000)))
    assert api.requests == []
    assert session.run("Hi.", agent=agent(name)).cost == 0


@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize(("pages", "refusals"), [(LLAMA_CPP, 0), (OLLAMA, 0), ({}, 1)])
def test_a_model_that_takes_no_images_gets_a_note(api, session, name, pages, refusals):
    api.pages = pages
    api.script(call("plot"))
    refusal = http_error(500, "image input is not supported - hint: you may need to provide the mmproj")
    api.respond = lambda body: refusal if "image/png" in str(body) else "Seen."
    assert [session.run(prompt, agent=agent(name)).text for prompt in ("Plot.", "Again.")] == ["Seen."] * 2
    assert len(of_kind(session, "step_failed")) == refusals
    assert "cannot be shown images" in str(api.requests[-1])
    assert "cannot be shown images" in str(session.request(of_kind(session, "step_started")[-1].position))
    api.respond = lambda body: "Seen."
    session.run("And you?", agent=agent("claude-sonnet-5-6"))
    assert "image/png" in str(api.requests[-1])


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (404, "No endpoints found that support image input", "image"),
        (400, "Invalid content type. image_url is only supported by certain models.", "image"),
        (400, "qwen3 is not a multimodal model", "image"),
        (400, "unknown variant `image_url`, expected `text`", "image"),
        (400, "unsupported content[].type", "document"),
        (400, "You uploaded an unsupported image.", None),
        (400, "We do not support image/bmp.", None),
        (400, "This model does not support image format tiff.", None),
    ],
)
def test_a_refusal_of_all_media_is_told_from_one_of_a_file(status, said, kind):
    assert getattr(from_status("m", status, {"message": said}, {}), "block_type", None) == kind


@pytest.mark.parametrize("pages", [[], [60, 30], [60, 60, 30]])
def test_pages_and_images_are_kept_within_the_limit_of_one_request(session, pages):
    seen = []

    def step(request):
        seen.append(request.messages)
        return [nb.ScriptedModel.call("plot")] * 6 if len(seen) < 20 else "Done."

    model = nb.ScriptedModel([step] * 20)
    model.context_window = 1_000_000
    asker = agent(model)
    opening = runs.opening(asker, "Read.", preamble=list(map(pdf, pages)))
    assert runs.start(session._store, session.id, asker, opening, Options()).text == "Done."
    counts = [size_of({"content": messages}).pictures for messages in seen]
    assert 90 < max(counts) <= MAX_PICTURES
    assert counts[0] == (90 if pages else 0)
    assert ("cannot hold so many" in str(seen[0])) == (sum(pages) > MAX_PICTURES)
    assert all(size_of(messages[-1]).pictures == 6 for messages in seen[1:])
