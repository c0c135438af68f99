name: dp
