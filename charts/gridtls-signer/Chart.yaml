apiVersion: v2
name: gridtls-signer
description: The hub service that the sites of a grid enroll and renew with
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [tls, certificates, mtls, enrollment]
