//! The protocols of published benchmarks. Their wording must stay that of each harness.

use super::Protocol;

const EVALPLUS_PROMPT: &str = "Please provide a self-contained Python script that solves the \
    following problem in a markdown code block:\n```\n{prompt}\n```\n";

/// That of any other tasks.
pub(super) const DEFAULT: Protocol = Protocol {
    name: "default",
    samples: 1,
    temperature: 0.0,
    top_p: 1.0,
    max_new_tokens: None,
    system: "",
    template: None,
    reply_prefix: "",
    stop: &[],
    sanitizes: false,
};

/// `codegen.py` and `provider/` of evalplus 0.3.1, for a local chat model.
const EVALPLUS: Protocol = Protocol {
    name: "EvalPlus 0.3.1",
    top_p: 0.95,
    max_new_tokens: Some(768),
    template: Some(EVALPLUS_PROMPT),
    reply_prefix: "Below is a Python script with a self-contained function that solves the \
        problem and passes corresponding tests:\n```python\n",
    stop: &[
        "<|endoftext|>",
        "<|endofmask|>",
        "</s>",
        "\nif __name__",
        "\ndef main(",
        "\nprint(",
        "\n```\n",
    ],
    sanitizes: true,
    ..DEFAULT
};

/// `generate.py` of bigcodebench 0.2.5, for its Instruct form.
const BIGCODEBENCH: Protocol = Protocol {
    name: "BigCodeBench 0.2.5",
    max_new_tokens: Some(1280),
    template: Some(
        "Please provide a self-contained Python script that solves the following problem in a \
         markdown code block:\n{prompt}\n",
    ),
    ..EVALPLUS
};

/// The prompt of arXiv 2108.07732, as lm-eval words it for chat models, but with no examples.
const MBPP: Protocol = Protocol {
    name: "MBPP, zero-shot",
    top_p: 0.95,
    max_new_tokens: Some(768),
    template: Some(
        "You are an expert Python programmer, and here is your task:\n{prompt}\nYour code should \
         pass these tests:\n{tests}",
    ),
    reply_prefix: "```python\n",
    stop: &["\n```\n"],
    ..DEFAULT
};

/// `lcb_runner`'s defaults, with its prompt for chat models.
const LIVECODEBENCH: Protocol = Protocol {
    name: "LiveCodeBench",
    samples: 10,
    temperature: 0.2,
    top_p: 0.95,
    max_new_tokens: Some(2000),
    system: "You are an expert Python programmer. You will be given a question (problem \
        specification) and will generate a correct Python program that matches the specification \
        and passes all tests.",
    template: Some(
        "### Question:\n{prompt}\n\n### Format: {format}\n```python\n{starter}\n```\n\n\
         ### Answer: (use the provided format with backticks)\n\n",
    ),
    ..DEFAULT
};

/// LiveCodeBench's `{format}` for a task with starter code.
pub(super) const WITH_STARTER: &str = "You will use the following starter code to write the \
    solution to the problem and enclose your code within delimiters.";
/// Its `{format}` and `{starter}` for any other.
pub(super) const WITHOUT_STARTER: [&str; 2] = [
    "Read the inputs from stdin solve the problem and write the answer to stdout (do not directly \
     test on the sample inputs). Enclose your code within delimiters as follows. Ensure that when \
     the python program runs, it reads the inputs, runs the algorithm and writes output to STDOUT.",
    "# YOUR CODE HERE",
];

/// Its sampling for pass@1. Its harness has base models go on from the starter, with no chat prompt.
const MULTIPL_E: Protocol = Protocol {
    name: "MultiPL-E, as a chat",
    samples: 20,
    temperature: 0.2,
    top_p: 0.95,
    max_new_tokens: Some(1024),
    ..DEFAULT
};

/// lm-eval's `gsm8k_cot_zeroshot`, without its limit of 256 tokens.
const GSM8K: Protocol = Protocol {
    name: "GSM8K, zero-shot chain of thought",
    template: Some("Q: {prompt}\nA: Let's think step by step."),
    ..DEFAULT
};

pub(super) fn find(benchmark: &str) -> Option<&'static Protocol> {
    Some(match benchmark {
        // HumanEval's own harness samples nothing, and chat models' scores on it come from EvalPlus.
        "humaneval" | "humaneval+" | "mbpp+" => &EVALPLUS,
        "mbpp" => &MBPP,
        "bigcodebench" => &BIGCODEBENCH,
        "livecodebench" => &LIVECODEBENCH,
        "multipl-e" => &MULTIPL_E,
        "gsm8k" => &GSM8K,
        _ => return None,
    })
}
