"""Recurrent operators other than RNN, GRU and LSTM, in float64."""
