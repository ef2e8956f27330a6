"""Text to train tokenizers on, and text to try them on."""

import random
from pathlib import Path

SAMPLES = [
    "",
    "Hi",
    "The gate's been open since dawn; they'll close it when we've left. I'M SURE it'S so, it'ſ so.",
    "for (int i = 0; i < n; i++) {\n\tsum += x[i] * 0x1F;  // <0x0A>\r\n}\n\n\n    return sum;\n",
    "1 12 123 1234 12345 1234567 3.14159 1,000,000 ²³ ½ Ⅻ ١٢٣ १२३ １２３",
    "水门打开了，河水流进田里。水門を開けると、川の水が流れます。수문을 열면 물이 흐른다.",
    "Шлюз открыт. Το φράγμα άνοιξε. فتحت البوابة. השער נפתח. ประตูน้ำเปิดแล้ว जलद्वार खुला है।",
    "🦉 👩‍👩‍👧‍👦 🇳🇱 👍🏽 ❤️ 1️⃣ 🫨🪿 \U0010ffff \ufffd \ue000",
    "café cafe\u0301 q\u0323\u0307 q\u0307\u0323 \u212b \u2126 \u0958 \u0301alone >\u0338",
    "\u1112\u1161\u11ab \uac00\u11a7 \uac00\u11a8 \u0f73\u0f71 \u0b47\u0b3e \u0b47\u0301\u0b3e",
    "a\0b \0\0 \x01\x04!\x04! \x1b[0m \x7f\x80\xad",
    " a  b   c\t\td \n \n\n e\r\n\r\n f\x0b\x0c\x1c\x1f\x85\xa0g \u2003\u2028\u2029\u3000h  ",
    "a\u180e\u180e b \u180e \u200b\u200d \ufeffc",
    # Characters that are newer than Unicode 9 or 14.
    "a\U00031350b \U0002ebf0x \u1c89\u1c8ay 1\U00011f502 \u0cf3z",
    "a\u1df6\u0323 \U00011935\U00011930",
    "▁ ▁▁marked▁spaces Ġ Ċ camelCaseHTTPServer ǅungla path/to//file\n/next",
    " ",
    "\n",
    " " * 70 + "x" + "=" * 90 + "\n" * 40,
]


def corpus():
    sources = sorted((Path(__file__).parents[2] / "engine" / "text").glob("*.h"))
    return SAMPLES * 8 + [path.read_text(encoding="utf-8") for path in sources]


def random_texts(count, extra=(), seed=0):
    """Mixtures of cuts from the samples, single characters, runs and the `extra` strings."""
    rng = random.Random(seed)
    everything = "".join(SAMPLES)
    spaces = [" ", "  ", "\n", "\t", "\r\n", "\u3000"]

    def cut():
        start = rng.randrange(len(everything))
        return everything[start : start + rng.randint(1, 12)]

    makers = [
        cut,
        cut,
        lambda: rng.choice(everything) * rng.choice([1, 1, 2, 7]),
        lambda: rng.choice(spaces),
        lambda: chr(rng.choice([rng.randrange(0x300, 0x370), rng.randrange(0x3000)])),
        lambda: rng.choice(extra or spaces),
    ]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 14))) for _ in range(count)]
