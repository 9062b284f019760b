import csv

import pytest
import torch
import transformers as hf
from PIL import Image

from fedweave.completion.captions import write_captions
from fedweave_core.errors import DataError
from fedweave_core.experiment import load_settings

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dark", "light"]


@pytest.fixture
def settings(tmp_path):
    rows = ["photo,label"]
    for shade in (0, 10, 20, 235, 245, 255):
        Image.new("L", (20, 16), shade).save(tmp_path / f"{shade}.png")
        rows.append(f"{shade}.png,{'black_cat' if shade < 128 else 'white_cat'}")
    (tmp_path / "samples.csv").write_text("\n".join(rows))
    return load_settings(None, {"data": tmp_path / "samples.csv", "modalities": {"photo": "image"}})


def small_git(folder):
    """The real classes, taught to call a picture dark or light."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    vision = {"image_size": 8, "patch_size": 8, **sizes}
    config = hf.GitConfig(
        vision_config=vision, vocab_size=len(VOCABULARY), bos_token_id=2, eos_token_id=3, **sizes
    )
    model = hf.GitForCausalLM(config).eval()
    pixels = torch.tensor([-1.7, 2.0]).view(2, 1, 1, 1).expand(2, 3, 8, 8)
    tokens = torch.tensor([[2, 5, 3], [2, 6, 3]])
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        logits = model(tokens, torch.ones_like(tokens), pixel_values=pixels).logits[:, -3:-1]
        torch.nn.functional.cross_entropy(logits.mT, tokens[:, 1:]).backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer = hf.BertTokenizer(vocab={word: i for i, word in enumerate(VOCABULARY)})
    hf.GitProcessor(hf.CLIPImageProcessor(), tokenizer).save_pretrained(folder)
    return str(folder)


def read(path):
    with path.open() as file:
        return {row["image"]: row["caption"] for row in csv.DictReader(file)}


def test_git_captions_what_it_sees_and_keeps_earlier_captions(settings, tmp_path):
    out = tmp_path / "captions.csv"
    out.write_text("image,caption\n10.png,written before\n")
    (tmp_path / "245.png").write_bytes(b"broken")
    write_captions(settings, out, model=small_git(tmp_path / "git"), template=None)
    assert read(out) == {
        "0.png": "dark",
        "10.png": "written before",
        "20.png": "dark",
        "235.png": "light",
        "245.png": "",
        "255.png": "light",
    }


def test_a_template_names_the_label_and_says_so(settings, tmp_path, caplog):
    write_captions(settings, tmp_path / "captions.csv", model="", template="a {label}, {asleep}")
    assert read(tmp_path / "captions.csv")["0.png"] == "a black cat, {asleep}"
    assert "label-informed" in caplog.text


@pytest.mark.parametrize("text", ["photo,label\n0.png,a\n", "image,caption,label\n0.png,dark,a\n"])
def test_another_file_is_never_overwritten(settings, tmp_path, text):
    (out := tmp_path / "mine.csv").write_text(text)
    with pytest.raises(DataError, match=r"mine\.csv"):
        write_captions(settings, out, model="", template="a {label}")
    assert out.read_text() == text
