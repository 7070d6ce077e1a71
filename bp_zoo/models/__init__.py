"""The timm side of the zoo: backbones, registration, grafting and weights."""
