"""A throwaway llama.cpp server on loopback, with a small model.

The server is conda-forge's. The model is published only as safetensors, and llama.cpp's own
converter needs torch, so this writes the GGUF file itself.
"""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from tests.broker import HOST, free_port, jar_folder

VERSION = "9222"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = jar_folder().with_name(f"llama.cpp-{VERSION}")
CONTEXT = 1024  # tokens
START_SECONDS = 120


def missing_tool():
    if not (FOLDER / "installed").exists() and not shutil.which("micromamba"):
        return "installing llama.cpp needs micromamba"
    return None


def install():
    """The server's program and the model's file."""
    program, weights = FOLDER / "env" / "bin" / "llama-server", FOLDER / "smollm2.gguf"
    if not (FOLDER / "installed").exists():
        print(f"Installing llama.cpp {VERSION} and {MODEL} in {FOLDER}", file=sys.stderr)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", FOLDER / "env"]
        subprocess.run([*create, "-c", "conda-forge", f"llama.cpp={VERSION}=cpu*"], check=True)
        _convert(weights)
        (FOLDER / "installed").touch()
    return program, weights


def _convert(target):
    import gguf
    from huggingface_hub import hf_hub_download

    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(Path(hf_hub_download(MODEL, "model.safetensors"))):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, where transformers pairs its halves.
            halves = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        tensor = tensor.astype(np.float16) if tensor.ndim > 1 else tensor
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """numpy has no bfloat16, which is the upper half of a float32."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.fromfile(file, "<u2")
    header.pop("__metadata__", None)
    for name, about in header.items():
        assert about["dtype"] == "BF16"
        start, stop = (offset // 2 for offset in about["data_offsets"])
        yield name, (data[start:stop].astype("<u4") << 16).view("<f4").reshape(about["shape"])


class Llama:
    def __init__(self, folder, key):
        self.log, self.key, self.port = folder / "server.log", key, free_port()
        self.flags = ("--llm", f"http://{HOST}:{self.port}/v1", "--llm-model", MODEL)

    def __enter__(self):
        program, weights = install()
        command = [program, "--model", weights, "--alias", MODEL, "--offline", "--no-webui"]
        command += ["--host", HOST, "--port", self.port, "--api-key", self.key]
        command += ["--ctx-size", CONTEXT, "--parallel", 1, "--threads", 1]
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), urlopen(f"http://{HOST}:{self.port}/health", timeout=30):
                return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError(f"llama.cpp did not start:\n{self.log.read_text()[-3000:]}")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
