"""A sentence encoder as it is best fine-tuned, which Transformers' own classifier cannot do."""

import torch
from transformers import BertForSequenceClassification
from transformers.modeling_outputs import SequenceClassifierOutput


class MeanPooled(BertForSequenceClassification):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> SequenceClassifierOutput:
        states = self.bert(input_ids, attention_mask).last_hidden_state
        mask = attention_mask[..., None]
        return SequenceClassifierOutput(logits=self.classifier((states * mask).sum(1) / mask.sum(1)))
