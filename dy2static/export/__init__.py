"""Takes Programs out of the process that staged them: saved files and ONNX models."""
