"""What runs in the environment of requirements/mindspore.txt, which has MindSpore and no Fractile."""
