"""Runs the diff verifier's judge against a server on the loopback interface."""

import json
import os
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import test_diff_task as tasks

# isort: split
import diff_judge
from diff_errors import Fault

KEY = "secret-key"
HANG_UP, STALL = object(), object()


class Handler(BaseHTTPRequestHandler):
    """Plays the server's replies in turn, and repeats the last. A number is an HTTP status."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        reply = self.server.replies[min(len(self.server.requests), len(self.server.replies)) - 1]
        if reply is STALL:
            self.rfile.read()
        if reply in (HANG_UP, STALL):
            return
        status = 200
        if isinstance(reply, int):
            status, reply = reply, f"bad key {KEY}".encode()
        elif not isinstance(reply, bytes):
            reply = json.dumps({"choices": [{"message": {"content": reply}}]}).encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *args):
        pass


class Judge(unittest.TestCase):
    def setUp(self):
        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        url = f"http://127.0.0.1:{self.server.server_port}/v1/"
        self.env = {"OAI_BASE_URL": url, "OAI_MODEL": "m", "OAI_API_KEY": KEY, "no_proxy": "*"}

    def ask(self, *replies, diff=b"+candidate\n"):
        self.server.replies, self.server.requests = replies, []
        with mock.patch.dict(os.environ, self.env), mock.patch.object(diff_judge, "sleep"):
            return diff_judge.judge("Mend it.", b"+reference\n", diff)

    def assert_fault(self, reason, *replies):
        with self.assertRaisesRegex(Fault, reason) as raised:
            self.ask(*replies)
        self.assertNotIn(KEY, str(raised.exception))

    def test_a_task_weighs_the_judge_and_spares_it_an_empty_diff(self):
        self.server.replies, self.server.requests = ['{"score": 0.5}'], []
        task = tasks.Task(self, {"a": tasks.TEXT}, {"a": tasks.FIXED})
        task.plan(judge=True)
        self.assertEqual(task.run(), {**tasks.NOTHING, "judge": 0})
        self.assertIsNone(task.start({"a": tasks.FIXED}).run())
        self.assertIn("OAI_BASE_URL", task.output)
        task.env.update(self.env)
        self.assertEqual(task.run(), {**tasks.PERFECT, "judge": 0.5, "reward": 0.75})
        [(path, authorization, body)] = self.server.requests
        self.assertEqual((path, authorization), ("/v1/chat/completions", f"Bearer {KEY}"))
        self.assertEqual(json.loads(body)["model"], "m")
        self.assertRegex(body, rb"Mend it\..*\+fixed.*BEGIN candidate.*\+fixed")

    def test_the_request_is_bounded_and_needs_no_key(self):
        self.env["OAI_API_KEY"] = ""
        self.assertEqual(self.ask('{"score": 1}', diff=b"\xff" + b"x" * 10**6), 1)
        [(_, authorization, body)] = self.server.requests
        self.assertIsNone(authorization)
        self.assertLess(len(body), diff_judge.MAX_DIFF_CHARS + 2000)

    def test_scores_are_read_outside_the_reasoning(self):
        for reply, score in [
            ('<think>{"score": 1}</think>\n```json\n{"score": 0.25}\n```', 0.25),
            ('{"score": 1}</think>I cannot tell.', None),
            ('<think>Perhaps {"score": 1}', None),
            ('It says {"score": 1} and f() {, but {"score": "0.5"}', 0.5),
            ('{"score": 0, "reason": "quotes {\\"score\\": 1}", "x": {"score": 1}}', 0),
            ('{"score": 8}', None),
            ('{"score": NaN}', None),
            ('{"score": true}', None),
            ('{"a":' + "[" * 5000, None),
        ]:
            self.assertEqual(diff_judge.read_score(reply), score, reply)

    def test_transient_failures_are_retried(self):
        self.assertEqual(self.ask(429, HANG_UP, None, 503, '{"score": 0.5}'), 0.5)

    def test_no_readable_score_is_zero(self):
        self.assertEqual(self.ask(None, "Fine.", b'{"choices": []}'), 0)
        self.assertEqual(len(self.server.requests), diff_judge.TRIES)

    def test_a_refusal_is_zero_only_if_the_diff_caused_it(self):
        self.assertEqual(self.ask(400, '{"score": 1}'), 0)
        self.assertNotIn(b"+candidate", self.server.requests[1][2])
        self.assert_fault("HTTP 400", 400)

    def test_a_lasting_failure_is_a_fault_and_no_redirect_is_followed(self):
        for status in (301, 302, 307, 401, 404, 429, 500):
            self.assert_fault(f"HTTP {status}", status)
            paths = [path for path, _, _ in self.server.requests]
            self.assertEqual(paths, ["/v1/chat/completions"] * diff_judge.TRIES)
        self.assert_fault("RemoteDisconnected", HANG_UP)
        self.assert_fault("no chat completion", b"<html>")
        with mock.patch.object(diff_judge, "TIMEOUT_SECONDS", 0.05):
            self.assert_fault("(?i)timeout", STALL)

    def test_a_malformed_key_is_not_printed(self):
        self.env["OAI_API_KEY"] = f"{KEY}\nx"
        self.assert_fault("OAI_API_KEY", '{"score": 1}')
