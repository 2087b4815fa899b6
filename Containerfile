# An image that serves a bundle in the native engine or in llama.cpp. docs/deploying.md says how to run it.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake libclang-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p toolkit --no-default-features --features onnx,llama \
    && strip -o /toolkit target/release/toolkit

FROM debian:bookworm-slim
COPY --from=build /toolkit /usr/local/bin/toolkit
USER 65534
EXPOSE 8080
ENTRYPOINT ["toolkit", "serve", "--host", "0.0.0.0"]
CMD ["/bundle"]
