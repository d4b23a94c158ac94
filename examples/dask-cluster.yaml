# A cluster for Dask's Kubernetes operator. It has not been run on a cluster.
#
#   kubectl apply -f examples/dask-cluster.yaml
#   kubectl port-forward service/glassboost-scheduler 8786:8786
#   glassboost train s3://bucket/rows/ --label y --out runs/first --scheduler tcp://127.0.0.1:8786
#
# Build `glassboost-dask` from any Python image, with the client's versions of Python, Dask and
# glassboost, and with s3fs or whatever reads your files. Workers reach each other on free
# ports, so a NetworkPolicy must allow all TCP among them.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: glassboost
spec:
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: glassboost-dask
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --no-dashboard]
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {cpu: "4", memory: 16Gi}
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: glassboost-dask
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: glassboost
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
