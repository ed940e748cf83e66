"""Defines every flag of every command."""

from typing import Any

from absl import flags

from .. import studies
from ..config_files import shipped_configs


def define_flags(several_models: bool = False) -> flags.FlagValues:
    values = flags.FlagValues()

    def define(kind: Any, name: str, purpose: str, default: Any = None, **limits: Any) -> None:
        kind(name, default, purpose, flag_values=values, **limits)

    def count(name: str, purpose: str, default: int | None = None, least: int = 1) -> None:
        define(flags.DEFINE_integer, name, purpose, default, lower_bound=least)

    def switch(name: str, purpose: str) -> None:
        define(flags.DEFINE_bool, name, purpose, False)

    text, texts, number = flags.DEFINE_string, flags.DEFINE_multi_string, flags.DEFINE_float
    define(
        texts,
        "config",
        f"A Python or JSON config file, or one of: {', '.join(shipped_configs())}. "
        "Change any of its keys with --config.KEY=VALUE. A sweep takes several.",
        "quickstart",
    )
    define(text, "workdir", "The folder for the results.")
    define(texts, "functions", "A Python file or module with functions of your own. Repeatable.")
    switch("json", "Print JSON in place of a table.")

    ranges = "log:0.01:10:7, linear:0:1:5 or 0..4"
    define(texts, "grid", f"KEY=VALUE,VALUE,... or a range: {ranges}. Repeat it for more keys.")
    count("random", "Draw so many points of the grid. A range may then leave out its count.")
    define(texts, "exclude", "Points to leave out, as in reg.l1=0,reg.l2=0. Repeatable.")
    define(texts, "data", "A folder or file to which a stored run's texts have moved. Repeatable.")
    switch("tensorboard", "Write curves for TensorBoard into each run's folder as it trains.")
    define(text, "x", "The swept key along the figure's x axis, and across its table.")
    define(text, "hue", "The key with a line for each value. `penalty` is L1, L2 or both.")
    define(text, "facet", "The key with a panel for each value.")
    define(
        text, "y", "The column of results.csv to show. Runs are still chosen on validation text."
    )
    define(
        text,
        "relative_to",
        "Draw differences from the best, from the baseline, or from nothing. With folds, the best.",
    )
    switch("strengths", "Show the chosen strengths in each cell of the table.")
    define(text, "title", "The figure's title.")
    define(text, "xlabel", "The label of its x axis.")
    define(text, "ylabel", "The label of its y axis.")
    define(text, "legend", "The title of its legend.")
    define(
        text, "name", "What to call the text in the sweep's tables. By default, its file's name."
    )
    define(
        texts,
        "penalties",
        "Which to move, as in l2, ngram3.l1 or reg.args.strength. By default, all but reg.rule.",
    )
    count("workers", "How many local processes do the runs.", 1)
    define(text, "scheduler", "The address of a Dask scheduler to do the runs.")
    switch("distributed", "Share the run among the processes that srun or mpirun has started.")
    define(text, "coordinator_address", "Or, if you start them, HOST:PORT of the first.")
    count("num_processes", "How many processes share the run.")
    count("process_id", "Which of them this is, from 0 up.", least=0)
    switch("dry_run", "Check and list the runs, and do none.")
    count("trials", "The most models to train: 25, or 5 by rescaling.")
    known = ", ".join(studies.STUDIES)
    define(text, "what", f"A run's or a sweep's folder, or one of: {known}. It needs no flag.")
    switch("miniature", "Do a study or the benchmark on a scrap of text, in seconds.")
    define(texts, "jobs", "Which jobs of docs/speed.md. By default, the five short ones.")
    count("repeats", "How often each contender runs.", 3)
    count("max_nonzero", "The most non-zero weights that the model may have.")

    if several_models:
        define(texts, "model", "A model file or an ARPA file. Give it once for each model.")
    else:
        define(text, "model", "A model file, such as the model.npz of a run, or an ARPA file.")
    define(
        texts, "text", "A text, a table, a folder, a pattern, or - for standard input. Repeatable."
    )
    define(text, "encoding", "The encoding of the files that are read.", "utf-8-sig")
    define(
        text, "format", "The files' layout, such as kaldi or table, if their endings do not say."
    )
    define(text, "column", "The text's column: its name, or its number if there is no header.")
    define(text, "group", "In a table with a word on each row, the columns that name its sentence.")
    switch("allow_unknown", "Go on even if over three quarters of the text's words are unknown.")
    switch("fragment", "The text is no whole sentence, so it gets no <s> and no </s>.")
    switch("one_text", "The lines are one text, so bags and caches see the earlier ones.")
    switch("words", "Print a row for each word.")
    count("batch", "Answer after this many lines at most. Give 1 to converse through a pipe.")

    define(text, "context", "The words before, from the sentence's start. score: their column.", "")
    count("top", "How many of the likeliest words, or of the strongest weights.")
    define(texts, "candidates", "Words to compare, as in a,b,c.")
    define(text, "after", "The rest of the sentence, after the blank.")
    define(text, "word", "The word, or the output of a case, in question.")
    define(text, "case", "A table's case: its cells in table.case, or else its row's number.")
    define(text, "instead_of", "Another word, to show what sets the two apart.")
    define(text, "html", "Write a page that explains every word of --text.")

    define(text, "prompt", "The words that each sentence starts with.", "")
    count("count", "How many sentences.", 10)
    define(number, "temperature", "Below 1 favours the likelier words; 0 takes the likeliest.", 1.0)
    count("max_words", "The most words to add to a sentence.", 100)
    count("seed", "The same seed gives the same sentences.", 0, least=0)

    define(
        text,
        "nbest",
        "A file of utterances, texts and other scores; or ESPnet's or Kaldi's folder.",
    )
    define(text, "references", "Each utterance's true text, for the word error rate.")
    define(text, "references_format", "Their layout, such as trn, if their ending does not say.")
    define(text, "dev_nbest", "Hypotheses on which to fit the weights that you do not give.")
    define(text, "dev_references", "The true texts of --dev_nbest.")
    define(number, "lm_weight", "What ln p of the text is multiplied by: 1, unless it is fitted.")
    define(number, "word_penalty", "What each word costs: 0, unless it is fitted.")
    define(number, "unknown_penalty", "The nats that an unknown word costs, on top of <unk>.")
    define(
        texts,
        "score_weights",
        "Of the other scores, as in cost=-1. A log probability has 1 by default.",
    )
    switch(
        "only_present", "Leave out references with no hypothesis, whose words are else deletions."
    )
    switch("cased", "Count a word in the wrong case as an error.")
    switch("best", "Give only each utterance's best hypothesis.")
    define(text, "output", "The file to write. Rows are CSV if its name says so, and else TSV.")

    define(text, "arpa", "Write the model to this ARPA file. It may end in .gz.")
    switch("approximate", "Write the nearest back-off model, since most models have no exact one.")
    count("order", "The approximation's order. By default the model's own, up to 5.")
    count("max_ngrams", "The most n-grams that the approximation may have.")
    define(text, "vectors", "Write the dense term's word vectors, in word2vec's text format.")
    define(text, "unknown", "How the decoder spells the unknown word, or none if it has none.")
    define(text, "symbols", "A decoder's symbol table. The ARPA file then has only its words.")
    define(
        text, "weights", "export: a .csv or .tsv file for them. mix: the models', as in 0.7,0.3."
    )
    return values
