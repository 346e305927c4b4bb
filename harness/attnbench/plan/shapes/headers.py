"""What the columns of a shape list are called."""

import difflib
import re

from attnbench.errors import InputError
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.shapes.weights import WEIGHTS
from attnbench.results.spreadsheets.table import squash

_SPELLINGS = {
    "batch": "b bs bsz batch_size batches",
    "heads": "h hq nh n_head n_heads num_heads number_of_heads num_attention_heads attention_heads q_heads heads_q "
    "query_heads num_q_heads num_query_heads n_heads_q num_heads_q",
    "kv_heads": "hk hkv n_kv_heads num_kv_heads key_value_heads num_key_value_heads heads_kv n_heads_k n_heads_kv "
    "num_heads_k num_heads_kv",
    "seq": "s sq seq_len seq_length sequence sequence_length length q_len q_seq q_seq_len seq_q seq_len_q query_length "
    "input_len input_length input_seq_len prompt_len prompt_length isl",
    "kv_seq": "sk skv kv_len kv_length kv_seq_len kv_sequence_length k_len seq_k seq_kv seq_len_k seq_len_kv "
    "key_length cache_len cache_length",
    "head_dim": "d dh hdim d_head dim_head head_size head_dimension qk_head_dim head_dim_qk",
    "value_dim": "dv v_dim v_head_dim head_dim_v value_dimension",
    "dtype": "data_type torch_dtype",
    "kv_dtype": "kv_cache_dtype cache_dtype",
    "mask": "mask_type attn_mask attention_mask",
    "phase": "pass direction",
    "scale": "softmax_scale sm_scale",
    "calls": "count counts call_count num_calls n_calls",
    # These two are other ways to give the mask.
    "causal": "is_causal",
    "window": "window_size sliding_window",
}
KNOWN = {
    squash(spelling): name
    for name in (*PROPERTIES, *_SPELLINGS, *WEIGHTS)
    for spelling in (name, *_SPELLINGS.get(name, "").split())
}
KNOWN |= {squash(spelling): name for name, described in PROPERTIES.items() for spelling in described.spellings}

_COUNTABLE = ("batch", "heads", "kv_heads", "qk_heads", "calls")

# A column with such a name may well be meant for one of these properties.
_HINTS = {
    r"^(n|t|l|m|len|tokens|ctx|nctx|context(len|length|size)?)$|seq": "seq",
    r"kv.*(len|seq)|(len|seq).*kv|^past": "kv_seq",
    r"kv.*head|head.*kv|gqa|querygroups": "kv_heads",
    r"^(dim|dmodel|hidden(size|dim)?|embed(ding)?dim)$|head.*dim|dim.*head": "head_dim",
    r"heads": "heads",
    r"batch": "batch",
    r"mask|causal|window": "mask",
    r"(kv|cache).*(dtype|quant)": "kv_dtype",
    r"dtype": "dtype",
    r"^kv(cache)?$": "kv_seq",
}


def properties_of(header: list[str], has_values: list[bool]) -> list[str | None]:
    """The property that each column gives, or None for a column of the user's own."""
    names = [KNOWN.get(squash(written)) for written in header]
    for index, (written, name) in enumerate(zip(header, names, strict=True)):
        # A # marks a column of the user's own, unless it starts the line, as NumPy writes it, or means "number of".
        if index and written.startswith("#") and (name not in _COUNTABLE or names.count(name) > 1):
            names[index] = None
    if "program_backend" in names and "called_from" not in names and "name" in header:  # a recording
        names[header.index("name")] = "called_from"
    for index, (written, name) in enumerate(zip(header, names, strict=True)):
        if name and name in names[:index]:
            raise InputError(f"columns {header[names.index(name)]!r} and {written!r} both give {name}. Remove one.")
        is_doubtful = name is None and has_values[index] and not written.startswith("#")
        if is_doubtful and (meant := [guess for guess in _guesses(squash(written)) if guess not in names]):
            raise InputError(
                f"unknown column {written!r}. Did you mean {meant[0]!r}? Rename it, "
                "or start its name with # to have it ignored."
            )
    return names


def _guesses(name: str) -> list[str]:
    if name.endswith(("id", "name")):  # a label, such as request_id
        return []
    alike = [known for known in KNOWN if len(known) > 2 and known[0] == name[:1]]  # so `links` is not taken for `sinks`
    alike = [known for known in alike if KNOWN[known] not in WEIGHTS or known == "calls"]
    near = difflib.get_close_matches(name, alike, n=1, cutoff=0.8)
    shuffled = [axis for axis in PROPERTIES if sorted(squash(axis)) == sorted(name)]
    hinted = [axis for pattern, axis in _HINTS.items() if re.search(pattern, name)]
    return [*(KNOWN[known] for known in near), *shuffled, *hinted]
