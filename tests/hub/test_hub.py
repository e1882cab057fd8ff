"""Downloads from a mock hub, and the cache shared with huggingface_hub."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from byte_tokenizer import write_byte_tokenizer
from confinement import bound_by_permissions, with_disk_of
from jobs import last_wins
from mock_hub import MockHub, Reply, blob_hash
from safetensors.numpy import save
from scoring import completion, run_batch

REPO = "maker/tiny"
WEIGHTS = "model.safetensors"
WIDTH = 64


def tiny_tensors(seed=0):
    rng = np.random.default_rng(seed)
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {f"layers.0.{name}": (WIDTH, WIDTH) for name in matrices} | {"embed_tokens": (256, WIDTH)}
    shapes |= {name: (WIDTH,) for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")}
    return {f"model.{name}.weight": rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_byte_tokenizer(folder)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {"model_type": "llama", "vocab_size": 256, "tie_word_embeddings": True} | sizes
    tokenizer = {path.name: path.read_bytes() for path in folder.iterdir()}
    return tokenizer | {"config.json": json.dumps(config).encode(), WEIGHTS: save(tiny_tensors())}


@pytest.fixture
def hub():
    server = MockHub()
    yield server
    server.close()


class User:
    """Runs millrace with a home of its own, and with the mock as its only hub."""

    def __init__(self, millrace, hub, home):
        self.millrace = millrace
        self.cache = home / "hub"
        self.blobs = self.cache / "models--maker--tiny" / "blobs"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        self.env = inherited | {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}

    def run(self, model=REPO, *flags, **env):
        """The log-probabilities of a prompt, which tell one set of weights from another."""

        def with_env(*args, **options):
            self.stderr = (process := self.millrace(*args, env=self.env | env, **options)).stderr
            return process

        responses, _ = run_batch(
            with_env, model, [completion([5, 6, 7], model="tuned")], "--device", "cpu", "--threads", 1, *flags
        )
        return responses[0]["choices"][0]["logprobs"]["token_logprobs"]

    def error(self, model=REPO, *flags, code=1, **env):
        flags = last_wins(["-p", "Hi", "--device", "cpu", *flags])
        return self.millrace("chat", model, *flags, env=self.env | env, code=code).stderr


@pytest.fixture
def user(millrace, hub, tmp_path):
    return User(millrace, hub, tmp_path / "home")


def tamper_with_weights(hub, change):
    hub.tamper = lambda seen, reply: change(reply) if seen.server == "cdn" else reply


def test_fetches_what_it_needs_once(hub, user, files):
    spare = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/model.safetensors", "vocab.json"]
    hub.publish(REPO, dict.fromkeys(spare, b"spare") | files)
    first = user.run()
    assert hub.downloaded() == sorted(files)
    assert user.run() == first and hub.downloaded() == sorted(files)


def test_tokenize_needs_no_weights(hub, user, files, millrace):
    hub.publish(REPO, files)
    assert json.loads(millrace("tokenize", REPO, input='"Hi"\n', env=user.env).stdout) == [72, 105]
    assert WEIGHTS not in hub.downloaded()
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("stale_index", [False, True])
def test_shards(hub, user, files, stale_index):
    hub.publish("maker/whole", dict(files))
    tensors = tiny_tensors()
    shard_of = {name: f"part {index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        files[shard] = save({name: tensor for name, tensor in tensors.items() if shard_of[name] == shard})
    listed = dict.fromkeys(tensors, "original.safetensors") if stale_index else shard_of
    files["model.safetensors.index.json"] = json.dumps({"weight_map": listed}).encode()
    del files[WEIGHTS]
    hub.publish(REPO, files | {"consolidated.safetensors": b"spare"})
    sharded = user.run()
    assert hub.downloaded() == sorted(files)
    assert sharded == user.run("maker/whole") == user.run(HF_HUB_OFFLINE="1")


def test_a_gguf_file_comes_with_its_parts_alone(hub, user):
    parts = {f"q4/tiny-0000{index}-of-00002.gguf": b"part %d" % index for index in (1, 2)}
    commit = hub.publish(REPO, parts | {"q8/tiny-00001-of-00002.gguf": b"other", "tiny.gguf": b"whole"})
    assert "maker/tiny:FILE" in user.error() and "tiny.gguf" in user.error(f"{REPO}:absent.gguf")
    user.error(f"{REPO}:q4/tiny-00001-of-00002.gguf")
    assert hub.downloaded() == sorted(parts)
    assert {name: (user.blobs.parent / "snapshots" / commit / name).read_bytes() for name in parts} == parts


def test_an_adapter_by_name(hub, user, files):
    stem = "base_model.model.model.layers.0.mlp.up_proj.lora_"
    tensors = {f"{stem}A.weight": np.ones((1, WIDTH), np.float32), f"{stem}B.weight": np.ones((WIDTH, 1), np.float32)}
    config = json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1}).encode()
    hub.publish("maker/tuned", {"adapter_config.json": config, "adapter_model.safetensors": save(tensors)})
    hub.publish(REPO, files)
    assert user.run(REPO, "--lora-modules", "tuned=maker/tuned") != user.run()
    assert "--lora-modules" in user.error("maker/tuned")


def test_huggingface_hub_reads_our_cache(hub, user, files):
    commit = hub.publish(REPO, files)
    user.run()
    folder = huggingface_hub.snapshot_download(REPO, cache_dir=user.cache, local_files_only=True)
    assert {name: (user.cache / folder / name).read_bytes() for name in os.listdir(folder)} == files
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert not scan.warnings and [repo.refs["main"].commit_hash for repo in scan.repos] == [commit]


def test_we_read_the_cache_of_huggingface_hub(hub, user, files):
    hub.publish(REPO, files)
    for name in files:
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=user.cache, endpoint=hub.url, token=False)
    hub.seen.clear()
    offline = user.run(HF_HUB_OFFLINE="true")
    assert hub.seen == []
    assert user.run() == offline and hub.downloaded() == []


def test_revisions(hub, user, files):
    old = hub.publish(REPO, files)
    before = user.run()
    hub.seen.clear()
    hub.publish(REPO, files | {WEIGHTS: save(tiny_tensors(1))})
    hub.publish(REPO, files, "refs/pr/1")
    assert user.run() != before and hub.downloaded() == [WEIGHTS]
    for revision in (old, "refs/pr/1"):
        assert (
            user.run(REPO, "--revision", revision)
            == user.run(REPO, "--revision", revision, HF_HUB_OFFLINE="1")
            == before
        )
    assert "has no revision v9" in user.error(REPO, "--revision", "v9")
    assert "not the name of a branch" in user.error(REPO, "--revision", "../v9", code=2)


@pytest.mark.sanitize
def test_a_branch_that_moves_during_a_run_does_not_mix_two_commits(hub, user, files, millrace, tmp_path):
    first = hub.publish(REPO, files)

    def move_branch(seen, reply):
        if "/revision/" in seen.path:
            hub.publish(REPO, files | {WEIGHTS: save(tiny_tensors(1))})
        return reply

    hub.tamper = move_branch
    (text := tmp_path / "text.txt").write_text("A text of a few windows. " * 8)
    millrace("eval", REPO, "--text", text, "--window", 32, "--device", "cpu", "--items", tmp_path, env=user.env)
    assert sum("/revision/" in seen.path for seen in hub.seen) == 1
    assert os.listdir(user.blobs.parent / "snapshots") == [first]


def test_quantize_alone_fetches_the_licence_and_passes_it_on(hub, user, files, millrace, tmp_path):
    hub.publish(REPO, files | {"LICENSE": b"terms"})
    user.run()
    assert "LICENSE" not in hub.downloaded()
    millrace("quantize", REPO, "--format", "fp8", "-o", tmp_path / "out", env=user.env)
    assert (tmp_path / "out" / "LICENSE").read_bytes() == b"terms"


def test_resumes_a_broken_connection(hub, user, files):
    hub.publish(REPO, files)
    tamper_with_weights(hub, lambda reply: replace(reply, cut_after=20_000))
    user.run()
    starts = range(20_000, len(files[WEIGHTS]), 20_000)
    assert [seen.range for seen in hub.seen if seen.server == "cdn"] == [None, *(f"bytes={at}-" for at in starts)]


def test_resumes_in_the_next_run(hub, user, files):
    hub.publish(REPO, files)
    tamper_with_weights(
        hub, lambda reply: replace(reply, cut_after=1000) if reply.status == 200 else Reply(503, {"Retry-After": 0})
    )
    assert "what was downloaded is kept" in user.error()
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    tamper_with_weights(hub, lambda reply: reply)
    user.run()
    assert hub.seen[-1].range == "bytes=1000-"


@pytest.mark.parametrize("case", ["damaged", "too long", "complete", "range ignored"])
def test_recovers_from_what_an_earlier_run_left(hub, user, files, case):
    hub.publish(REPO, files)
    data = files[WEIGHTS]
    left = {"damaged": b"x" * 999, "too long": data + b"x", "complete": data, "range ignored": data[:999]}[case]
    user.blobs.mkdir(parents=True)
    (user.blobs / f"{blob_hash(WEIGHTS, data)}.incomplete").write_bytes(left)
    if case == "range ignored":
        tamper_with_weights(hub, lambda reply: Reply(200, {}, data))
    user.run()
    assert (user.blobs / blob_hash(WEIGHTS, data)).read_bytes() == data and not list(user.blobs.glob("*.incomplete"))
    assert (WEIGHTS in hub.downloaded()) == (case != "complete")


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("ending", "message"), [(b"?", "does not have the hash"), (b"??", "is longer than")])
def test_a_wrong_file_is_never_kept(hub, user, files, name, ending, message):
    hub.publish(REPO, files)
    hub.tamper = lambda seen, reply: (
        replace(reply, body=reply.body[:-1] + ending) if reply.body == files[name] else reply
    )
    assert message in user.error()
    assert not (user.blobs / blob_hash(name, files[name])).exists()
    hub.tamper = lambda seen, reply: reply
    user.run()


def test_waits_out_a_rate_limit(hub, user, files):
    hub.publish(REPO, files)
    limits = [Reply(429, {"Retry-After": 0}), Reply(429, {"RateLimit": '"api";r=0;t=0'})]
    hub.tamper = lambda seen, reply: limits.pop() if limits else reply
    user.run()
    assert user.stderr.count("HTTP 429. Trying again in 0 s") == 2
    hub.tamper = lambda seen, reply: Reply(429, {"Retry-After": 0})
    assert "Try again later" in user.error("maker/other")


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/"])
@pytest.mark.parametrize(
    "reply", [Reply(404, {}), Reply(401, {}), Reply(200, {}, b"<html>")], ids=["404", "401", "page"]
)
def test_a_route_that_fails_leaves_the_cached_copy(hub, user, files, route, reply):
    hub.publish(REPO, files)
    first = user.run()
    hub.tamper = lambda seen, usual: reply if route in seen.path else usual
    assert user.run() == first


@pytest.mark.parametrize("missing", ["/tree/COMMIT", "/COMMIT", "/tree/", "/api/"])
def test_a_mirror_that_serves_transformers_serves_us(hub, user, files, missing):
    missing = missing.replace("COMMIT", hub.publish(REPO, files))
    hub.tamper = lambda seen, reply: Reply(404, {}) if seen.server == "hub" and missing in seen.path else reply
    assert user.run() == user.run(HF_HUB_OFFLINE="1")


@pytest.mark.parametrize(
    ("config", "flags", "words"),
    [
        ({"model_type": "mamba"}, [], "mamba"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, [], "bitsandbytes"),
        ({"max_position_embeddings": 64}, ["--max-model-len=65"], "--max-model-len"),
        ({}, ["--device=cuda:99"], "CUDA"),
    ],
)
def test_what_cannot_run_is_refused_before_its_weights_are_fetched(hub, user, files, config, flags, words):
    hub.publish(REPO, files | {"config.json": json.dumps(json.loads(files["config.json"]) | config).encode()})
    assert (
        words.lower() in user.error(REPO, *flags, code=2 if "max" in words else 1).lower()
        and WEIGHTS not in hub.downloaded()
    )


def test_a_gguf_file_by_its_format_and_weights_on_a_branch(hub, user, files):
    hub.publish(REPO, {f"tiny-{name}.gguf": b"GGUF" for name in ("Q4_K_M", "Q4_K_S", "IQ4_K_M")})
    user.error(f"{REPO}:q4_k_m")
    assert hub.downloaded() == ["tiny-Q4_K_M.gguf"]
    hub.publish(REPO, {"README.md": b"See the branches", "measurement.json": b"{}"})
    assert "--revision" in user.error()


def test_the_real_model_by_name_from_the_real_hub(millrace, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        theirs = huggingface_hub.hf_hub_download(name, "config.json", cache_dir=tmp_path / "theirs")
    except OSError as error:
        pytest.skip(f"huggingface_hub cannot fetch {name} either: {error}")
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "ours")}
    question = ["-p", "What is the capital of France?", "--temperature=0", "--max-tokens=12", "--device=cpu"]
    assert "Paris" in millrace("chat", name, *question, env=env).stdout
    assert next(tmp_path.glob("ours/*/snapshots/*/config.json")).read_bytes() == Path(theirs).read_bytes()


def test_a_hub_that_is_down_leaves_the_cached_copy(hub, user, files):
    hub.publish(REPO, files)
    first = user.run()
    hub.tamper = lambda seen, reply: Reply(503, {})
    assert user.run() == first and user.stderr.count("using the cached copy") == 1


@pytest.mark.sanitize
def test_gated_and_missing_models(hub, user, files):
    hub.publish(REPO, files)
    hub.gated[REPO] = "hf_right"
    assert f"Accept its licence at {hub.url}/{REPO}, and set HF_TOKEN" in user.error()
    refused = user.error(HF_TOKEN="hf_wrong")
    assert "check that your token" in refused and "hf_wrong" not in refused
    assert "Check the name" in user.error("maker/absent")

    hub.seen.clear()
    (user.cache.parent / "token").write_text("hf_right\r\n")
    user.run()
    assert {(seen.server, seen.authorization) for seen in hub.seen} == {("hub", "Bearer hf_right"), ("cdn", None)}


def test_pickled_weights_are_refused_before_they_are_fetched(hub, user, files):
    files["pytorch_model.bin"] = files.pop(WEIGHTS)
    hub.publish(REPO, files)
    assert "no safetensors weights" in user.error() and "pytorch_model.bin" not in hub.downloaded()


@pytest.mark.parametrize("field", ["shard", "hash", "commit"])
def test_names_from_the_server_stay_in_the_cache(hub, user, files, tmp_path, field):
    outside = "../../../../../outside"
    swap = {"hash": blob_hash(WEIGHTS, files[WEIGHTS]), "commit": hub.publish(REPO, files), "shard": "absent"}[field]
    if field == "shard":
        files[f"{outside}.safetensors"] = files.pop(WEIGHTS)
        files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": f"{outside}.safetensors"}}).encode()
    hub.tamper = lambda seen, reply: replace(reply, body=reply.body.replace(swap.encode(), outside.encode()))
    assert {"shard": "has no file", "hash": "no valid hash", "commit": "no valid commit"}[field] in user.error()
    assert not list(tmp_path.rglob("outside*")) and not list(tmp_path.parent.glob("outside*"))


def test_a_redirect_leads_only_to_the_web(hub, user, files, tmp_path):
    hub.publish(REPO, files)
    (tmp_path / "local").write_bytes(files[WEIGHTS])
    tamper_with_weights(hub, lambda reply: Reply(302, {"Location": (tmp_path / "local").as_uri()}))
    assert "refusing to go on" in user.error()


def test_processes_share_one_download(hub, user, files):
    hub.publish(REPO, files)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(user.run, [REPO] * 3))
    assert results[0] == results[1] == results[2] and hub.downloaded() == sorted(files)


def test_two_writers_of_one_file_where_locks_do_not_work(hub, user, files):
    hub.publish(REPO, files)
    others = []

    def let_another_process_overtake(reply):
        if reply.status == 206:
            tamper_with_weights(hub, lambda reply: reply)
            shutil.rmtree(user.cache / ".locks")
            others.append(user.run())
        return replace(reply, cut_after=20_000) if reply.status == 200 else reply

    tamper_with_weights(hub, let_another_process_overtake)
    assert [user.run()] == others
    assert (user.blobs / blob_hash(WEIGHTS, files[WEIGHTS])).read_bytes() == files[WEIGHTS]


def test_a_download_goes_on_after_a_full_disk(hub, user, files, millrace):
    hub.publish(REPO, files)
    log = millrace("chat", REPO, "-p", "Hi", env=user.env, code=1, **with_disk_of(50_000)).stderr
    assert "File too large. HF_HOME chooses another place" in log
    user.run()
    assert [seen.range for seen in hub.seen if seen.server == "cdn"] == [None, "bytes=50000-"]


def test_a_cache_that_cannot_be_written_serves_what_it_holds(hub, user, files, millrace):
    hub.publish(REPO, files)
    options = {"input": '"Hi"\n', "env": user.env} | bound_by_permissions()
    millrace("tokenize", REPO, **options)
    for path in [user.cache, *user.cache.rglob("*")]:
        path.chmod(0o555)
    millrace("tokenize", REPO, **options)
    log = millrace("chat", REPO, "-p", "Hi", code=1, **options).stderr
    assert "Permission denied" in log and "HF_HOME" in log


def test_a_renamed_repository_is_followed(hub, user, files):
    hub.publish("maker/renamed", files)
    hub.tamper = lambda seen, reply: (
        Reply(307, {"Location": seen.path.replace(REPO, "maker/renamed")}) if REPO in seen.path else reply
    )
    assert user.run() == user.run("maker/renamed")


@pytest.mark.parametrize(("redirects", "code"), [(10, 0), (11, 1)])
def test_the_limit_on_redirects(hub, user, files, millrace, redirects, code):
    hub.publish(REPO, files)
    hub.tamper = lambda seen, reply: Reply(302, {"Location": seen.path}) if len(hub.seen) <= redirects else reply
    log = millrace("tokenize", REPO, input="", env=user.env, code=code).stderr
    assert ("redirects more than 10 times" in log) == bool(code)


def test_variables_in_a_path_are_expanded_as_huggingface_hub_does(hub, user, files, tmp_path):
    hub.publish(REPO, files)
    user.run(HF_HOME="$DISK/${TEAM}s/$UNSET_HERE/${TEAM/$", DISK=str(tmp_path), TEAM="a$DISK")
    assert (tmp_path / "a$DISKs/$UNSET_HERE/${TEAM/$/hub").is_dir()


def test_bytes_that_belong_to_no_tensor_are_refused(hub, user, files):
    hub.publish(REPO, files | {WEIGHTS: files[WEIGHTS] + files[WEIGHTS][-999:]})
    assert "999 bytes that belong to no tensor" in user.error()


def test_the_cache_can_be_put_elsewhere(hub, user, files, tmp_path):
    hub.publish(REPO, files)
    user.run(HF_HUB_CACHE=str(tmp_path / "elsewhere"))
    assert (tmp_path / "elsewhere" / "models--maker--tiny" / "refs" / "main").exists() and not user.cache.exists()
    (tmp_path / "file").touch()
    assert "Set HF_HOME" in user.error(HF_HUB_CACHE=str(tmp_path / "file"))
