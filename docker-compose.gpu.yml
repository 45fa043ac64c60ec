# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  viewfuse:
    image: viewfuse:0.2.0-gpu
    build:
      target: gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
