"""From encoded rows to trained networks. Start reading at `trainer.py`."""
