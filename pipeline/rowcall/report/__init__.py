"""What a run left behind: its status, scores, exports and page."""
