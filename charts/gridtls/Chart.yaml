apiVersion: v2
name: gridtls
description: Five small controllers that keep a cluster's TLS alive
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [tls, certificates, mtls, rotation]
