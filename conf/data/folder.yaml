name: folder
size: 32
channels: 3
