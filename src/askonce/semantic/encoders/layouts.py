"""Where each family of BERT-like models keeps its weights."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Layout:
    layer: str = "encoder.layer"
    projections: tuple[str, str, str] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    narrow: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    first_position: int = 0
    outliers: bool = False
    """A few huge activations enter `narrow`, and in int8 would drown the rest."""
    head: tuple[str, str, str] = ("pooler.dense", "Tanh", "classifier")


_ROBERTA = Layout(first_position=2, head=("classifier.dense", "Tanh", "classifier.out_proj"))

LAYOUTS = {
    "bert": Layout(),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mpnet": replace(
        _ROBERTA,
        projections=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
        outliers=True,
    ),
    "distilbert": Layout(
        layer="transformer.layer",
        projections=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        widen="ffn.lin1",
        narrow="ffn.lin2",
        output_norm="output_layer_norm",
        head=("pre_classifier", "Relu", "classifier"),
    ),
}
