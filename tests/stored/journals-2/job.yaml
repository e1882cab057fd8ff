max_model_len: 128
columns:
  mood: {prompt: "{text}", labels: {good: pleased, bad: cross}, truncate: text}
  gist: {prompt: "{mood}: {text}", max_tokens: 2, chunk: text, reduce: "{parts}"}
