# Targets: cpu (the default) and gpu serve, and hold no torch; train has every command.
# `deploy/check-image TARGET` builds one and tries it.

FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ORT_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_TELEMETRY=1


# Libraries are installed before any source is copied, so that editing the source keeps their layers.
FROM base AS build
ENV PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /opt/src
COPY pyproject.toml constraints.txt deploy/image/requirements.py deploy/image/prune.sh ./
RUN python -m venv /opt/venv && mkdir /opt/empty

FROM build AS cpu-libraries
RUN python requirements.py > requirements.txt \
    && pip install -r requirements.txt -c constraints.txt \
    && sh prune.sh cpu

FROM build AS gpu-libraries
COPY deploy/image/constraints-gpu.txt ./
RUN python requirements.py gpu > requirements.txt \
    && pip install -r requirements.txt -c constraints.txt -c constraints-gpu.txt \
    && sh prune.sh gpu

FROM build AS train-libraries
# PyPI's torch brings gigabytes of CUDA. Give PyTorch's index of CPU wheels here to do without.
ARG TORCH_INDEX=""
ARG EXTRAS=""
RUN python requirements.py train "$EXTRAS" > requirements.txt \
    && pip install -r requirements.txt -c constraints.txt ${TORCH_INDEX:+"--extra-index-url=$TORCH_INDEX"}

FROM build AS package
COPY README.md LICENSE ./
COPY models models
COPY training training
COPY service service
RUN pip install --no-deps --prefix /opt/package .


FROM base AS runtime
# The user id has no entry in /etc/passwd, so libraries that want a name or a home read these.
ENV USER=viewfuse \
    HOME=/tmp \
    VIEWFUSE_HOST=0.0.0.0 \
    VIEWFUSE_PORT=8000
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=10001:10001 /opt/empty /models
USER 10001:10001
WORKDIR /models
ENTRYPOINT ["viewfuse"]

FROM runtime AS server
COPY deploy/image/healthcheck.py /opt/healthcheck.py
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "/opt/healthcheck.py"]
CMD ["serve", "/models"]

FROM runtime AS train
COPY --from=build --chown=10001:10001 /opt/empty /state
COPY --from=train-libraries /opt/venv /opt/venv
COPY --from=package /opt/package /opt/venv
CMD ["demo", "--out", "/models", "--no-serve"]

FROM server AS gpu
# With "cuda", a container that was given no GPU fails, where "auto" would serve from the CPU.
ENV VIEWFUSE_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=gpu-libraries /opt/venv /opt/venv
COPY --from=package /opt/package /opt/venv

FROM server AS cpu
ENV VIEWFUSE_DEVICE=cpu
COPY --from=cpu-libraries /opt/venv /opt/venv
COPY --from=package /opt/package /opt/venv
