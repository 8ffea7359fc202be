FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY confacq_stream /source/confacq_stream
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && rm -r /source \
    && useradd --create-home --uid 10001 confacq \
    && install --directory --owner confacq /data

COPY consumers /app/consumers
COPY producers /app/producers

# Compiled kernels are kept on the volume, so only the first start waits for them.
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/data/.kernels
USER 10001
WORKDIR /data
VOLUME /data
CMD ["confacq", "--help"]
