"""Runs in a folder with the tiny `model`, `tiny.toml` and `tasks.jsonl`."""

import asyncio
import functools
import json
import os
import signal
import subprocess
import traceback
import unittest
from pathlib import Path

import temper

OWN = {"rewards.random.weight": 0}
ROWS = [
    {"prompt": "One?", "answer": ["not", "ours"], "test_cases": 1, "solution": None},
    {"prompt": "Twö?", "answer": [], "test_cases": 2, "messages": [{"role": "assistant"}]},
]
ADD = "```python\ndef add(a, b):\n    return a + b\n```"


def length(completions, **kwargs):
    return [len(completion) for completion in completions]


class Case(unittest.TestCase):
    def train(self, tasks=ROWS, settings=OWN, steps=1, **more):
        out = Path("runs", self._testMethodName)
        return temper.train(
            tasks=tasks, steps=steps, settings=settings, config="tiny.toml", out=out, **more
        )


class Training(Case):
    def test_a_function_gets_the_whole_step_with_its_columns_as_they_were(self):
        calls = []

        def position(prompts, completions, completion_ids, trainer_state, log_metric, **columns):
            log_metric("seen", len(prompts))
            calls.append((prompts, completions, completion_ids, trainer_state.global_step, columns))
            return range(len(prompts))

        run = self.train(reward_funcs=position, steps=2)
        self.assertEqual([call[3] for call in calls], [0, 1])
        prompts, completions, ids, _, columns = calls[0]
        self.assertEqual(prompts, [prompts[0]] * 3 + [prompts[3]] * 3)
        episodes = list(run.rollouts())[:6]
        for index, (prompt, episode) in enumerate(zip(prompts, episodes, strict=True)):
            [row] = (row for row in ROWS if row["prompt"] == prompt)
            for name in ["answer", "test_cases", "solution", "messages"]:
                self.assertEqual(columns[name][index], row.get(name))
            said = [message["content"] for message in episode["messages"]]
            self.assertEqual(said, [prompt, completions[index]])
            self.assertEqual(episode["segments"][0]["turns"][0]["sampled"], ids[index])
            self.assertEqual((episode["reward"], episode["scores"]), (index, {"position": index}))
        self.assertTrue(all(step["grad_norm"] > 0 for step in run.metrics))
        self.assertTrue((run.adapter / "adapter_model.safetensors").is_file())

    def test_a_conversation_gets_its_completion_as_messages(self):
        turns = [("user", "1?"), ("assistant", "1"), ("user", "2?")]
        prompt = [{"role": role, "content": content} for role, content in turns]
        seen = []

        def note(prompts, completions, **kwargs):
            seen.extend(zip(prompts, completions, strict=True))
            return [0] * len(prompts)

        run = self.train([{"prompt": prompt}], reward_funcs=[note])
        self.assertEqual(seen, [(prompt, one["messages"][3:]) for one in run.rollouts()])
        self.assertEqual([message["role"] for message in seen[0][1]], ["assistant"])

    def test_functions_of_every_kind_are_weighted_and_summed(self):
        async def later(completions, **kwargs):
            await asyncio.sleep(0)
            return [2] * len(completions)

        def constant(value, completions, **kwargs):
            return [value] * len(completions)

        functions = [later, functools.partial(constant, 5), functools.partial(constant, None)]
        functions.append(lambda completions, **kwargs: [float("nan")] * len(completions))
        run = self.train(reward_funcs=functions, settings=OWN | {"rewards.later.weight": 0.5})
        [step] = run.metrics
        self.assertEqual(step["rewards"], {"later": 2, "constant": 5, "constant_": 0, "lambda": 0})
        self.assertEqual(step["reward"], 6)

    def test_pass_can_count_beside_a_function_and_a_file_has_columns_too(self):
        def named(id, **kwargs):
            return [name in ["sum", "add", "neg", "one"] for name in id]

        run = self.train("tasks.jsonl", OWN | {"rewards.pass.weight": 1}, reward_funcs=named)
        self.assertEqual(run.metrics[0]["rewards"], {"named": 1, "pass": 0})

    def test_an_exception_keeps_its_traceback_and_the_run_resumes(self):
        steps = []

        def fragile(completions, trainer_state, **kwargs):
            steps.append(trainer_state.global_step)
            return [1 / (len(steps) - 2)] * len(completions)

        settings = OWN | {"train.save_every": 0}
        try:
            self.train(reward_funcs=fragile, steps=3, settings=settings)
            self.fail("the exception was lost")
        except ZeroDivisionError:
            self.assertIn("1 / (len(steps) - 2)", traceback.format_exc())
        run = self.train(reward_funcs=fragile, steps=3, settings=settings, resume=True)
        self.assertEqual((steps, len(run.metrics)), ([0, 1, 1, 2], 3))

        with self.assertRaisesRegex(ValueError, "`fragile`. Pass it in `reward_funcs`"):
            temper.train(out=run.path, resume=True, steps=4)
        command = ["temper", "train", "--resume", "--steps=4", f"--out={run.path}"]
        alone = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(alone.returncode, 2)
        self.assertIn("`fragile` is a Python function", alone.stderr)

    def test_an_interrupt_saves_the_run(self):
        def interrupting(completions, trainer_state, **kwargs):
            if trainer_state.global_step == 1:
                os.kill(os.getpid(), signal.SIGINT)
            return length(completions)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with self.assertRaises(KeyboardInterrupt):
            self.train(reward_funcs=interrupting, steps=50, settings={"train.save_every": 0})
        saved = Path("runs", self._testMethodName, "checkpoints").iterdir()
        self.assertEqual([path.name for path in saved], ["step-000001"])

    def test_settings_keep_their_values(self):
        settings = {
            "prompt.system": '["not a list"] \\ é 😀\n',
            "sampling.stop": ["\n```", "'"],
            "train.lr": 1e-5,
            "train.tensorboard": False,
            "model.chat_template_kwargs": {"a b": 1},
        }
        stored = self.train("tasks.jsonl", settings).settings
        self.assertEqual(stored["model.chat_template_kwargs.a b"], 1)
        del settings["model.chat_template_kwargs"]
        self.assertEqual({key: stored[key] for key in settings}, settings)

    def test_bad_input_is_an_exception_with_the_fix(self):
        for kind, words, arguments in [
            (ValueError, "Did you mean `train.lr`", {"settings": {"learning_rate": 1}}),
            (ValueError, "line 2", {"tasks": [ROWS[0], {"prompt": ""}], "reward_funcs": length}),
            (TypeError, "give one split", {"tasks": {"train": ROWS}}),
            (TypeError, "takes only functions", {"reward_funcs": ["org/reward-model"]}),
            (ValueError, "1 rewards for 6", {"reward_funcs": lambda **_: [1], "resume": True}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                self.train(**arguments)
        with self.assertRaisesRegex(FileNotFoundError, "Name a run folder"):
            temper.load_run("model")


class Evaluation(Case):
    def test_a_run_is_evaluated_by_its_functions(self):
        held_out = [{"prompt": "Name three colours."}]
        settings = OWN | {"eval.samples": 1, "eval.temperature": 0}
        run = self.train(reward_funcs=length, eval_tasks=held_out, settings=settings)
        self.assertEqual([row["step"] for row in run.evaluations], [0, 1])
        result = temper.evaluate(run, held_out, reward_funcs=length, max_new_tokens=12, out="out")
        [sample] = map(json.loads, Path("out").read_bytes().splitlines())
        self.assertEqual(result["reward"], len(sample["completion"]))
        self.assertEqual(result["reward"], run.evaluations[1]["reward"])

    def test_a_model_is_evaluated_by_the_tests(self):
        result = temper.evaluate("model", "tasks.jsonl", limit=2, max_new_tokens=4)
        self.assertEqual(result["pass@1"], 0)
        self.assertEqual([row["task_id"] for row in result["by_task"]], ["sum", "add"])


class Grading(Case):
    def test_as_a_reward_function_of_trl(self):
        tests = [["assert add(1, 2) == 3"]] * 2 + [["assert add(1, 2) == 4"]]
        replies = [ADD, ADD.replace("+", "-"), ADD]
        rewards = temper.grade(
            prompts=[[{"role": "user", "content": "Write add(a, b)."}]] * 3,
            completions=[[{"role": "assistant", "content": reply}] for reply in replies],
            completion_ids=[[1]] * 3,
            trainer_state=object(),
            test_list=tests,
            id=["same"] * 3,
        )
        self.assertEqual(rewards, [1, 0, 0])

    def test_as_the_score_of_verl(self):
        truth = json.dumps({"inputs": ["1\n", "2\n"], "outputs": ["2\n", "4\n"]})
        for factor, reward in [(2, 1), (3, 0)]:
            score = temper.grade(
                data_source="taco",
                solution_str=f"```python\nprint({factor} * int(input()))\n```",
                ground_truth=truth,
                extra_info=None,
            )
            self.assertEqual(score, reward)

    def test_among_the_functions_of_our_own_training(self):
        run = self.train("tasks.jsonl", reward_funcs=[temper.grade, length])
        self.assertEqual(run.metrics[0]["rewards"]["grade"], 0)

    def test_a_fault_is_no_score(self):
        failing = {"rewards.own": {"use": "command", "run": ["false"]}}
        with self.assertRaisesRegex(RuntimeError, "could not grade"):
            temper.grade([ADD], tests=["assert add(1, 2) == 3"], settings=failing)
