#!/bin/sh
# Remove from a serving image's libraries what serve, predict, inspect and evaluate never load.
# deploy/check-image runs those commands in the result.
set -eu

cd "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"

# tokenizers needs the Hub's client only to download, and an artifact holds its own tokenizer.
pip uninstall --quiet --yes huggingface_hub hf-xet fsspec tqdm pip setuptools

find numpy scipy pyarrow h5py -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.h' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.pyx' \) -delete

# Arrow's RPC and cloud storage. Data is read from mounted files.
rm -f pyarrow/*flight*.so* pyarrow/*s3*.so* pyarrow/*gcs*.so* pyarrow/*azure*.so*

# onnxruntime's tools for converting models, TensorRT, and the copy of the runtime for C programs.
rm -rf onnxruntime/quantization onnxruntime/tools onnxruntime/transformers \
    onnxruntime/capi/*tensorrt* onnxruntime/capi/libonnxruntime.so*

# Most of the x86-64 wheel is CUDA kernels, which only the gpu image can load.
if [ "$1" = cpu ]; then
    rm -f onnxruntime/capi/libonnxruntime_providers_cuda.so
fi
