"""An agent: sb3-contrib's recurrent PPO, with CPC as an auxiliary loss."""
