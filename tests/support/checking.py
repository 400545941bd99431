"""A small dataset with all that `pixfeed verify` should find."""

from helpers import photo, put, save


def write_flawed(root, odd_class="owl"):
    for k in range(12):
        split, name = "train" if k < 9 else "test", ("cat", "dog", odd_class)[k % 3]
        save(root / split / name / f"{k}.jpg", photo(120 + k % 2 * 20, 160, k))
    save(root / "train/cat/copy.png", photo(120, 160, 0))
    save(root / f"train/{odd_class}/mislabelled.jpg", photo(140, 160, 1), quality=60)
    save(root / "test/cat/leaked.jpg", photo(140, 160, 3), quality=60)
    put(root / "train/dog/empty.jpg", b"")
    return root
