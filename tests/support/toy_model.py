"""A model's small files, without weights, for tests in which the answer does not matter. It imports nothing heavy."""

import json

CHAT_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}"
    " Call one inside <tool_call></tool_call>.<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_vocabulary():
    """Byte-level BPE spells each byte as a printable character. Here a byte's id is its value."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    return {chr(byte if byte in printable else next(stand_ins)): byte for byte in range(256)}


def write_toy_model(folder, chat_template=CHAT_TEMPLATE):
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    files = {
        "config.json": {
            "model_type": "llama",
            "num_hidden_layers": 2,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_attention_heads": 1,
            "vocab_size": 258,
            "max_position_embeddings": 4096,
            "eos_token_id": 257,
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": 256, "content": "<|im_start|>"} | flags,
                {"id": 257, "content": "<|im_end|>"} | flags,
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": byte_vocabulary(), "merges": []},
        },
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "chat_template": chat_template},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return folder
