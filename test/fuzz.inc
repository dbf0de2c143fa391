# libFuzzer targets for what peers send.
