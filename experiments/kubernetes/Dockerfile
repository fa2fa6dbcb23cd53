# From the repository's root:
#   docker build -f experiments/kubernetes/Dockerfile --target sandbox -t temper-sandbox:python .
#   docker build -f experiments/kubernetes/Dockerfile --target trainer -t temper-trainer .

# What a sandbox is made from: a language's toolchain, or a task's image. It needs glibc 2.35.
ARG BASE=python:3.12-slim-bookworm
ARG RAY=rayproject/ray:2.61.0-py312-cu128

FROM rust:1.95-slim AS rust

# The system of Ray's and of SWE-bench's images, so that the programs run in both.
FROM ubuntu:22.04 AS source
RUN apt-get update && apt-get install -y --no-install-recommends build-essential ca-certificates
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .

FROM source AS worker
RUN cargo build --locked -p worker --bin temper-worker

FROM worker AS temper
RUN cargo build --locked -p experiments --bin temper

FROM $BASE AS sandbox
USER 0
# The working folder of a task that names none.
ARG WORKDIR=/workspace
WORKDIR $WORKDIR
COPY --from=worker /source/target/debug/temper-worker /usr/local/bin/

FROM $RAY AS trainer
# torch joins data-parallel learners. NVRTC comes with the image's CUDA.
RUN pip install --no-cache-dir torch
COPY --from=temper /source/target/debug/temper /source/target/debug/temper-worker /usr/local/bin/
COPY experiments/profiles /opt/temper/profiles
