"""Every other command, on small and large inputs. timm has no script to set beside these."""

from collections.abc import Iterator

from PIL import Image

from benchmarks.harness import Bench, Line, ours, run


def other_commands(bench: Bench) -> Iterator[Line]:
    many, big = bench.count(1000, 1000), bench.count(48, 48)
    files = bench.sample("val", many, bench.scratch / "predicting")
    one, photos = min(files.glob("*/*")), bench.scratch / "large photos"
    for number, file in enumerate(sorted(files.glob("*/*"))[:big]):
        (photos / str(number % 2)).mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6  # taken upright, as phones store it
        Image.open(file).convert("RGB").resize((4000, 3000)).save(
            photos / str(number % 2) / f"{number}.jpg", exif=exif, quality=92
        )
    commands: dict[str, list[object]] = {
        "`list`": ["list"],
        "`predict resnet18_bp`, 1 image": ["predict", "resnet18_bp", one],
        "`predict resnet50_bp`, 1 image": ["predict", "resnet50_bp", one],
        f"`predict resnet18_bp`, {many:,} images": ["predict", "resnet18_bp", files],
        f"`predict resnet18_bp`, {big} photos of 12 megapixels": ["predict", "resnet18_bp", photos],
        "`train resnet18_bp --pretrained` on those": [
            "train",
            "resnet18_bp",
            "--pretrained",
            "--data",
            photos,
            "--out",
            bench.scratch / "tuned",
        ],
        "`explain`, 1 image and 2 models": [
            "explain",
            one,
            "--models",
            "resnet18",
            "resnet18_bp",
            "--out",
            bench.scratch / "maps.png",
        ],
        "`export resnet18_bp`": ["export", "resnet18_bp", "--onnx", bench.scratch / "model.onnx"],
    }
    yield Line("`import timm` alone", f"{run('-c', 'import timm').seconds:.1f} s", "", "")
    for work, words in commands.items():
        done = ours(*words)
        yield Line(work, "", f"{done.seconds:.1f} s", f"{done.peak_mb:,.0f} MB")
