"""These tokens and numbers have a special meaning, in files and in models alike."""

BOS, EOS, UNK = "<s>", "</s>", "<unk>"
SPACE = "▁"  # as SentencePiece writes it
ABSENT = -1  # stands for a word or a feature that has no number
