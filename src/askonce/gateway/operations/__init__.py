"""What an operator sees and steers: metrics, audits, feedback, reloads, explanations and traces."""
