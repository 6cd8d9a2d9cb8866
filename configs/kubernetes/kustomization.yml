# Workers that scale from zero, and a nightly job. README.md says how to apply it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [workers.yml, cronjob.yml]

images:
  - name: rowcall
    newName: registry.example.com/rowcall # where you pushed the image
    newTag: 0.1.0

configMapGenerator:
  - name: rowcall-jobs
    files: [job.yaml]
