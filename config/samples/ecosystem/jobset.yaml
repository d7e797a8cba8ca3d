# A JobSet whose Jobs share one turn. Use kubectl create, as often as you like.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  generateName: train-
  annotations: {dblock.dev/hold-for: JobSet}
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          # dblock can fail only the pods of a run. This has their Job give up at once.
          podFailurePolicy:
            rules: [{action: FailJob, onPodConditions: [{type: dblock.dev/TurnedAway, status: "True"}]}]
          template:
            metadata:
              labels: {dblock.dev/lock: orders}
            spec:
              schedulingGates: [{name: dblock.dev/lock}]
              restartPolicy: Never
              containers:
                - name: work
                  image: busybox:1.37
                  command: [sh, -c, 'echo begin; sleep 6; echo end']
