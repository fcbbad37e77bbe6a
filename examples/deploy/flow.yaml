name: deploy
description: >-
  Deploys a version of the web service to Kubernetes after approval, and waits until it is healthy. If the health check
  times out, or the run is cancelled, the previous image is restored and the run fails.

inputs:
  version: { type: string, pattern: '^v\d+\.\d+\.\d+$', description: The image's tag. }

steps:
  - id: service
    use: set
    with:
      image: registry.example.com/web:${{ inputs.version }}
      health: https://web.example.com/healthz

  # A rejection or a timeout skips all later steps.
  - id: agreed
    use: approve
    timeout: 1d
    on_error: continue
    with: { message: "Deploy ${{ steps.service.output.image }} to production?" }

  - sequence:
      # One deploy at a time: this fails if the lock exists.
      - id: lock
        use: script
        needs: [agreed]
        timeout: 1m
        with: { run: [kubectl, create, configmap, web-deploy-lock, "--from-literal=run=${{ run.id }}"] }

      - id: before
        use: script
        idempotent: true
        retry: 3
        timeout: 1m
        with:
          run: [kubectl, get, deployment/web, "--output=jsonpath={.spec.template.spec.containers[?(@.name=='web')].image}"]

      - id: rollout
        use: script
        idempotent: true
        retry: 3
        timeout: 1m
        with: { run: [kubectl, set, image, deployment/web, "web=${{ steps.service.output.image }}"] }

      - id: healthy
        max: 30
        every: 10s
        until: ${{ (steps.probe.output.data.version ?? '') == inputs.version }}
        repeat:
          # While it starts, the service may refuse connections or return 503.
          - id: probe
            use: http
            timeout: 5s
            on_error: continue
            with: { url: "${{ steps.service.output.health }}" }
            returns: { version: string }

  # `always` steps run even when the run is failing or being cancelled.
  - id: rollback
    use: script
    always: true
    when: ${{ steps.rollout.status != 'skipped' && steps.healthy.status != 'succeeded' }}
    idempotent: true
    retry: 5
    timeout: 1m
    with: { run: [kubectl, set, image, deployment/web, "web=${{ steps.before.output.stdout }}"] }

  # If the rollback fails, the lock is not released, which blocks further deploys to the broken service.
  - id: unlock
    use: script
    always: true
    when: ${{ steps.lock.status == 'succeeded' && steps.rollback.status != 'failed' }}
    idempotent: true
    retry: 5
    timeout: 1m
    with: { run: [kubectl, delete, configmap, web-deploy-lock, --ignore-not-found] }

output:
  verdict: "${{ steps.healthy.status == 'succeeded' ? 'deployed' : 'declined' }}"
  approved_by: ${{ steps.agreed.output.by ?? null }}
  replaced: ${{ steps.before.output.stdout ?? null }}
