"""An OpenAI-compatible server on loopback, for faults and for recorded answers.

with MockLlm(answers.get) as llm:  # from the last message's text to a class
    confacq("select", ..., *llm.flags)
assert len(llm.answered) == budget
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "mock-model"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 5


@dataclass
class Failure:
    """An HTTP error. With the status 0, the connection is dropped with no reply."""

    status: int
    message: str = "it failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Verbatim:
    """A reply that is not put into the form that the call asked for."""

    content: str | None = None
    refusal: str | None = None
    body: bytes | None = None  # in place of the whole completion


class MockLlm:
    """`answer` takes a sample's text, and gives a class, a `Failure` or a `Verbatim`.

    It runs on the call's own thread, so it may block. `lacks` names options that get a 400.
    """

    def __init__(self, answer, key=None, lacks=()):
        self.answer, self.key, self.lacks = answer, key, lacks
        self.calls = []  # every call's headers and body
        self.answered = []  # the sample of each call that got a 200
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.flags = ("--llm", self.url, "--llm-model", MODEL)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reply(self, path, headers, call):
        self.calls.append((headers, call))
        if path != "/v1/chat/completions":
            return Failure(404, "no such page")
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return Failure(401, f"Incorrect key: {headers.get('Authorization')}")
        if lacking := [name for name in self.lacks if name in call]:
            return Failure(400, f"{lacking[0]} is not supported")
        sample = call["messages"][-1]["content"]
        if isinstance(said := self.answer(sample), Failure):
            return said
        if not isinstance(said, Verbatim):
            said = Verbatim(json.dumps({"label": said}) if "response_format" in call else said)
        self.answered.append(sample)
        message = {"role": "assistant", "content": said.content, "refusal": said.refusal}
        completion = {
            "object": "chat.completion",
            "model": call["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
        }
        return said.body or json.dumps(completion).encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """A client that was killed, or has timed out, is gone before its reply."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body, status, headers = self.server.mock.reply(self.path, self.headers, call), 200, {}
        if isinstance(failure := body, Failure):
            status, headers = failure.status, failure.headers
            error = {"message": failure.message, "code": failure.code}
            body = json.dumps({"error": error}).encode()
        if status:
            self.send_response(status)
            own = {"Content-Type": "application/json", "Content-Length": len(body)}
            for name, value in (own | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_): ...
