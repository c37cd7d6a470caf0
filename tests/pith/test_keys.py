import pytest

from mirror_spider.pith import BadKey, Key, Keyring
from mirror_spider.simulator import SigningKey

PRIME = 2**255 - 19
ORDER_8 = int.from_bytes(
    bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"), "little"
)


@pytest.mark.parametrize("sign", [0, 2**255])
@pytest.mark.parametrize("y", [0, 1, PRIME - 1, ORDER_8, PRIME - ORDER_8, PRIME, PRIME + 1])
def test_keys_of_small_order_are_refused_in_every_spelling(y, sign):
    with pytest.raises(BadKey, match="weak"):
        Keyring().with_keys({"key_id": "weak", "public_key_hex": (y + sign).to_bytes(32, "little").hex()})


def test_ordinary_keys_load():
    keys = [SigningKey(seed=seed) for seed in range(200)]
    assert [Key.from_object(key.public()).fingerprint for key in keys] == [key.fingerprint for key in keys]


def test_only_piths_key_is_built_in():
    assert [(key.key_id, key.fingerprint) for key in Keyring.builtin()] == [
        ("pith-v1-2026-05", "8d4b5ee74e4693bcd1df2446408b0d54")
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"key_id": "pith-v1-2026-05"},
        {"key_id": ""},
        {"algorithm": "rsa"},
        {"public_key_hex": "11" * 32},
        {"public_key_b64": "!"},
        {"public_key_b64": None, "public_key_hex": "11" * 31},
        {"revoked": "no"},
        {"not_after": "soon"},
    ],
)
def test_a_doubtful_key_object_is_refused(change):
    with pytest.raises(BadKey):
        Keyring.builtin().with_keys(SigningKey(seed=1).public() | change)
