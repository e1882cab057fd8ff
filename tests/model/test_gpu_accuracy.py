"""On a GPU, our error against FP32 is at most twice that of transformers doing the same arithmetic.

An error is the root mean square over log-probabilities. Run with -rP to see each ratio.
MILLRACE_CUT_MODEL names a folder that cut_real_model.py made, for a machine that cannot download the real model.
MILLRACE_ACCURACY_DEVICE=cpu rehearses the same tests on the CPU, at tiny sizes.
"""

import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import transformers
from cut_real_model import cut_model
from family_configs import by_layer_type, layer_types, rope, yarn
from fp8_scheme import attention_of, emulated_fp8
from int8_scheme import emulated_int8, int4_weights
from random_models import (
    add_random_adapters,
    cast,
    choose_adapter,
    random_model,
    reference_embedding,
    reference_logprobs,
    save_model,
)
from scoring import completion, embed, random_prompt, score

DEVICE = os.environ.get("MILLRACE_ACCURACY_DEVICE", "cuda")
REHEARSAL = DEVICE == "cpu"
pytestmark = [] if REHEARSAL else [pytest.mark.gpu]

VOCAB = 512 if REHEARSAL else 8192
FLAGS = ["--device", DEVICE, "--memory-limit", "8GiB"]
FP8 = ["--quantization", "fp8", "--kv-cache-dtype", "fp8"]
FORMATS = {"bf16": ([], nullcontext), "fp8": (FP8, emulated_fp8), "int8": (["--quantization", "int8"], emulated_int8)}
INT4 = ["--quantization", "int4"]
INT4_FORMATS = {"int4": (INT4, nullcontext), "int4+a8": ([*INT4, "--activations", "8"], emulated_int8)}
ONE_STREAM = ["--max-num-seqs", 1]


def positions(count):
    return count // 16 if REHEARSAL else count


def shapes(model_type, hidden, mlp, heads, kv_heads, head_dim, theta, rope=None, **others):
    if REHEARSAL:
        heads, kv_heads = heads // kv_heads, 1
        hidden, mlp = heads * head_dim, 256
    return {
        "model_type": model_type,
        "vocab_size": VOCAB,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "max_position_embeddings": 32768,
        "rope_parameters": {"rope_type": "default", "rope_theta": theta} | (rope or {}),
    } | others


def llama3(factor):
    frequencies = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    return {"rope_type": "llama3", "factor": factor} | frequencies


LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + index / 24 for index in range(48)],
    "long_factor": [1 + index * index / 36 for index in range(48)],
}
TIED = {"tie_word_embeddings": True}
GEMMA = {"sliding_window": positions(4096), "query_pre_attn_scalar": 256}
PHI_LONG = {"original_max_position_embeddings": positions(4096), "max_position_embeddings": 131072}
PARTIAL = {"partial_rotary_factor": 0.25}
LOCAL = {"sliding_window": positions(1024), **layer_types("sf")}
GEMMA3 = LOCAL | by_layer_type(rope("linear", 1e6, factor=8.0), rope(theta=1e4))
GEMMA4 = LOCAL | by_layer_type(rope("proportional", 1e6, **PARTIAL), rope(theta=1e4)) | {"sharpness": 0.35}
EDGE = {
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "vocab_size_per_layer_input": VOCAB,
    **layer_types("ssfsf"),
}
LARGE = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GRANITE = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.22,
    "logits_scaling": 2.0,
}
OLMO = LOCAL | by_layer_type(yarn(5e5), rope(theta=5e5))
QWEN_MOE = {"num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
QWEN3_5_MOE = {"num_experts": 64, "moe_intermediate_size": 512, **layer_types("lf")}
GEMMA_MOE = LARGE | {
    "enable_moe_block": True,
    "num_experts": 32,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
    "hidden_size_per_layer_input": 0,
}
GPT_OSS = {"num_local_experts": 8, "sliding_window": 128, **yarn(15e4, truncate=False)}
MISTRAL = shapes("mistral", 4096, 14336, 32, 8, 128, 1e6, sliding_window=None)

# Each with the length of its longest prompt, which passes its window or its change of RoPE.
FAMILIES = {
    "llama-3.1-8b": (shapes("llama", 4096, 14336, 32, 8, 128, 5e5, llama3(8.0)), 2100),
    "llama-3.2-1b": (shapes("llama", 2048, 8192, 32, 8, 64, 5e5, llama3(32.0), **TIED), 2100),
    "llama-3.2-3b": (shapes("llama", 3072, 8192, 24, 8, 128, 5e5, llama3(32.0), **TIED), 2100),
    "gemma-2-2b": (shapes("gemma2", 2304, 9216, 8, 4, 256, 1e4, **GEMMA), 4600),
    "gemma-2-9b": (shapes("gemma2", 3584, 14336, 16, 8, 256, 1e4, **GEMMA), 4600),
    "phi-3-mini-4k": (shapes("phi3", 3072, 8192, 32, 32, 96, 1e4, sliding_window=positions(2047)), 3000),
    "phi-3.5-mini": (shapes("phi3", 3072, 8192, 32, 32, 96, 1e4, LONGROPE, **PHI_LONG), 4600),
    "qwen2.5-0.5b": (shapes("qwen2", 896, 4864, 14, 2, 64, 1e6, **TIED), 2100),
    "qwen2.5-7b": (shapes("qwen2", 3584, 18944, 28, 4, 128, 1e6), 2100),
    "qwen3-8b": (shapes("qwen3", 4096, 12288, 32, 8, 128, 1e6), 2100),
    "qwen3.5-4b": (shapes("qwen3_5_text", 2560, 9216, 16, 4, 256, 1e7, PARTIAL, **layer_types("llf")), 2100),
    "gemma-3-4b": (shapes("gemma3_text", 2560, 10240, 8, 4, 256, 1e4, **GEMMA3), 2100),
    "gemma-4-e2b": (shapes("gemma4_text", 1536, 6144, 8, 1, 256, 1e4, **GEMMA4 | EDGE), 2100),
    "gemma-4-12b": (shapes("gemma4_unified_text", 3840, 15360, 16, 8, 256, 1e4, **GEMMA4 | LARGE), 2100),
    "phi-4-mini": (shapes("phi3", 3072, 8192, 24, 8, 128, 1e4, LONGROPE, partial_rotary_factor=0.75, **PHI_LONG), 4600),
    "ministral-3-3b": (shapes("ministral3", 3072, 9216, 32, 8, 128, 1e6, **yarn(llama_4_scaling_beta=0.05)), 2100),
    "smollm3-3b": (shapes("smollm3", 2048, 11008, 16, 4, 128, 5e6, no_rope_layer_interval=2), 2100),
    "granite-3.3-2b": (shapes("granite", 2048, 8192, 32, 8, 64, 1e7, **GRANITE), 2100),
    "qwen3-30b-a3b": (shapes("qwen3_moe", 2048, 6144, 32, 4, 128, 1e6, **QWEN_MOE), 2100),
    "qwen3.5-35b-a3b": (shapes("qwen3_5_moe_text", 2048, 512, 16, 2, 256, 1e7, PARTIAL, **QWEN3_5_MOE), 2100),
    "gemma-4-26b-a4b": (shapes("gemma4_text", 2816, 2112, 16, 8, 256, 1e4, **GEMMA4 | GEMMA_MOE), 2100),
    "gpt-oss-20b": (shapes("gpt_oss", 2880, 2880, 64, 8, 64, 15e4, **GPT_OSS), 2100),
    "olmo-3-7b": (shapes("olmo3", 4096, 11008, 32, 32, 128, 5e5, **OLMO), 2100),
}


def build(config):
    model = random_model(**{"sharpness": 1.5} | config, device=DEVICE)
    # transformers' default attention, which is its most exact in BF16, leaves Gemma's soft cap and sinks out.
    if config["model_type"] not in ("gemma2", "gpt_oss"):
        model.config._attn_implementation = "sdpa"
    return model


@pytest.fixture
def scratch(tmp_path):
    """Checkpoints take a gigabyte each, so they go as soon as their test ends."""
    yield tmp_path / "model"
    shutil.rmtree(tmp_path)
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    model = build(MISTRAL)
    folder = save_model(model, tmp_path_factory.mktemp("mistral"))
    yield model, folder
    shutil.rmtree(folder)


def mixed_requests(longest):
    """Prefill with every row scored, prefill with only its last row wanted, a prefix hit, and decoding after each."""
    long_prompt = random_prompt(positions(longest), VOCAB, 0)
    return [
        completion(long_prompt, 40),
        completion(long_prompt[:-20], 40, echo=False),
        completion(random_prompt(1, VOCAB, 1), 40),
        completion(random_prompt(131, VOCAB, 2), 40, echo=False),
    ]


def check_ratio(label, ours, theirs, exact):
    our_error, their_error = ((values - exact).square().mean().sqrt().item() for values in (ours, theirs))
    print(f"{label}: ours {our_error:.3g}, transformers {their_error:.3g}, ratio {our_error / their_error:.2f}")
    return our_error <= 2 * their_error


def check_errors(label, model, results, arithmetic=nullcontext):
    """Prefill and decode are judged apart, or the many prompt tokens would hide a fault in the few generated ones."""

    def reference():
        return torch.cat([reference_logprobs(model, result.tokens, len(result.logprobs)) for result in results])

    exact = reference()
    with arithmetic(cast(model, torch.bfloat16)):
        theirs = reference()
    cast(model, torch.float32)
    ours = torch.tensor([value for result in results for value in result.logprobs])
    decoded = torch.cat([torch.arange(len(r.logprobs)) >= len(r.logprobs) - r.generated for r in results])
    parts = {"prefill": ~decoded, "decode": decoded}
    verdicts = [
        check_ratio(f"{label} {name}", ours[at], theirs[at], exact[at]) for name, at in parts.items() if at.any()
    ]
    assert verdicts and all(verdicts)


@pytest.mark.parametrize("name", FORMATS)
def test_mistral(millrace, mistral, name):
    model, folder = mistral
    flags, arithmetic = FORMATS[name]
    long_request = completion(random_prompt(positions(32000), VOCAB, 3), 96)
    *short, long = score(millrace, folder, [*mixed_requests(1000), long_request], *FLAGS, *flags)
    with attention_of(model, "plain_causal"):
        check_errors(f"mistral {name}", model, short, arithmetic)
        long.logprobs = long.logprobs[-positions(2048) :]
        check_errors(f"mistral {name} at 32,000 tokens", model, [long], arithmetic)


@pytest.mark.parametrize("name", FORMATS)
def test_deterministic_to_the_bit(millrace, mistral, name):
    flags = [*FLAGS, *FORMATS[name][0], "--deterministic"]
    requests = mixed_requests(3000)
    first = score(millrace, mistral[1], requests, *flags)

    as_prompts = [completion(result.tokens) for result in first]
    neighbours = [completion(random_prompt(3 + 5 * seed, VOCAB, seed), 30, echo=False) for seed in range(40)]
    shuffled = [*neighbours[:20], *reversed(requests), *neighbours[20:], *as_prompts]
    second = score(millrace, mistral[1], shuffled, *flags, "--max-num-batched-tokens", 200, "--max-num-seqs", 48)
    assert second[20:24] == first[::-1], "chunking, order or neighbours changed a result"
    for decoded, prefilled in zip(first, second[-4:], strict=True):
        assert decoded.logprobs == prefilled.logprobs[-len(decoded.logprobs) :], "decode differs from prefill"


@pytest.mark.parametrize("name", [*FORMATS, *INT4_FORMATS])
def test_real_weights(millrace, request, scratch, name):
    prepared = os.environ.get("MILLRACE_CUT_MODEL")
    folder = Path(prepared) if prepared else cut_model(request.getfixturevalue("real_model"), scratch)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(DEVICE)
    requests = [completion(prompt, 8) for prompt in json.loads((folder / "prompts.json").read_text())]
    flags, arithmetic = (FORMATS | INT4_FORMATS)[name]
    together, alone = (score(millrace, folder, requests, *FLAGS, *flags, *more) for more in ([], ONE_STREAM))
    with nullcontext() if name in FORMATS else int4_weights(model):
        check_errors(f"real weights {name}", model, together, arithmetic)
        check_errors(f"real weights {name}, one stream", model, alone, arithmetic)


@pytest.mark.parametrize("name", ["llama-3.1-8b", "qwen2.5-7b", "qwen3.5-4b", "olmo-3-7b", "qwen3.5-35b-a3b"])
def test_one_stream(millrace, scratch, name):
    model = build(FAMILIES[name][0])
    flags = [*FLAGS, "--max-model-len", 8192, *ONE_STREAM]
    check_errors(f"{name}, one stream", model, score(millrace, save_model(model, scratch), mixed_requests(700), *flags))


@pytest.mark.parametrize("name", FAMILIES)
def test_family(millrace, scratch, name):
    config, longest = FAMILIES[name]
    model = build(config)
    flags = [*FLAGS, "--max-model-len", 8192, "--max-num-batched-tokens", 2048]
    check_errors(name, model, score(millrace, save_model(model, scratch), mixed_requests(longest), *flags))


def test_adapters(millrace, mistral, scratch):
    adapters = {
        "everywhere": {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
        "attention": {"r": 8, "lora_alpha": 8, "use_rslora": True, "target_modules": ["q_proj", "v_proj"]},
    }
    wrapped, flags = add_random_adapters(build(MISTRAL), scratch, adapters)
    names = ["base", *adapters]
    requests = [request | {"model": name} for request in mixed_requests(600) for name in names]
    results = score(millrace, mistral[1], requests, *FLAGS, *flags)
    for index, name in enumerate(names):
        check_errors(f"adapter {name}", choose_adapter(wrapped, name), results[index :: len(names)])


@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_embeddings(millrace, mistral, pooling):
    model, folder = mistral
    prompts = [random_prompt(length, VOCAB, length) for length in (1, 17, 130, 700)]
    ours = torch.tensor(embed(millrace, folder, prompts, pooling, *FLAGS, "--max-num-batched-tokens", 512))
    theirs, exact = (
        torch.stack([reference_embedding(cast(model, dtype), prompt, pooling) for prompt in prompts])
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert check_ratio(f"embeddings {pooling}", ours, theirs, exact)
