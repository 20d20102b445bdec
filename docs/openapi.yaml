openapi: 3.1.0
info:
  title: The gridtls signer
  version: v1alpha1
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: |
    How a site gets and renews its identity, and gets certificates for its workloads. Both ends ignore unknown fields. A
    request is at most 32 KiB and its CSR 16 KiB. An answer is at most 64 KiB. Either may be 2 MiB if it has CRLs. Retry a 408,
    429 or 5xx with the same key, and honour `Retry-After`.
servers:
  - url: https://signer.example.com:8443
paths:
  /v1alpha1/enrollments:
    post:
      operationId: enroll
      summary: Redeems an invite. A token admits one key, which may ask again while it is the site's current one.
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses:
        "201": {$ref: "#/components/responses/Issued"}
        "400": {$ref: "#/components/responses/Problem", description: "`invalid_csr`"}
        "401": {$ref: "#/components/responses/Problem", description: "`invalid_token`: unknown, expired, revoked or used"}
        "409": {$ref: "#/components/responses/Problem", description: "`name_taken`, `name_deleted` or `key_reused`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1alpha1/rotations:
    post:
      operationId: renew
      summary: Renews the identity that the client presents, for a new key.
      security: [{identity: []}]
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses:
        "200": {$ref: "#/components/responses/Issued"}
        "400": {$ref: "#/components/responses/Problem", description: "`invalid_csr`"}
        "401": {$ref: "#/components/responses/Problem", description: "`identity_required`: no client certificate arrived"}
        "403": {$ref: "#/components/responses/Problem", description: "`identity_refused`: unknown, stale, frozen, revoked or lapsed"}
        "409": {$ref: "#/components/responses/Problem", description: "`key_reused`. Other signers also send `key_mismatch`."}
        "503": {$ref: "#/components/responses/Problem", description: "`rotation_disabled`, `internal` while there is no CA, or `busy` just after a restore"}
        default: {$ref: "#/components/responses/Problem"}
  /v1alpha1/trust:
    post:
      operationId: checkTrust
      summary: Says what the site runs, and asks which CAs to trust. Call it only if an answer had `trustCheckSeconds`.
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [heldSha256, leafSha256]
              properties:
                heldSha256: {$ref: "#/components/schemas/Digest", description: "Of the `caBundle` that all workloads run, byte for byte."}
                leafSha256: {$ref: "#/components/schemas/Digest", description: Of the DER of the leaf that they all run.}
                workloadStageSince: {type: string, format: date-time, description: "The `workloads.stageSince` of the stage that all workloads have reached."}
                awaitingWindow:
                  type: object
                  description: What the workloads will run once their rollout windows have opened, if they wait for nothing else. It opens no gate.
                  properties:
                    bundleSha256: {$ref: "#/components/schemas/Digest", description: "Of the `caBundle` that the consumers of the identity will run."}
                    workloadStageSince: {type: string, format: date-time, description: "The `workloads.stageSince` of the stage that the others will reach."}
                crlSha256: {$ref: "#/components/schemas/Digest", description: "Asks for `crl`, unless it has this SHA-256."}
                workloadCrlSha256: {$ref: "#/components/schemas/Digest", description: "Asks for `workloads`, and for its `crl` unless that has this SHA-256."}
                comparesCrls: {type: boolean, default: false, description: "The site calls `/v1alpha1/crls` when it has entries that the answer lacks, and heeds `awaitsReport`."}
                hubBehind: {type: array, items: {type: string}, description: "The GridCAs, `grid` or `workloads`, whose CAs the site refused in the last answer because it has moved past them."}
      responses:
        "200":
          description: Store the bundle unless it has a CA that you have retired, and renew if the leaf is from another issuer.
          content:
            application/json:
              schema:
                type: object
                required: [caBundle, issuerSha256, trustCheckSeconds]
                properties:
                  caBundle: {type: string, description: "Every CA to trust, with those above it, as PEM."}
                  issuerSha256: {$ref: "#/components/schemas/Digest", description: Of the DER of the CA that signs.}
                  trustCheckSeconds: {type: integer, minimum: 1}
                  unhurriedUntil: {type: string, format: date-time, description: "Nobody asked for the rotation. Until this time, renew nothing and restart nothing only to follow it."}
                  abortedSha256: {$ref: "#/components/schemas/Digest", description: "Of a CA whose rotation was aborted after it had begun to sign, until the next Reissuing. A site may go back from it to an older CA that it still trusts, and takes it again unless the hub made it."}
                  crl: {$ref: "#/components/schemas/Crls"}
                  workloads:
                    type: object
                    description: Present if it was asked for, and the signer issues workload certificates.
                    required: [caBundle, issuerSha256, stageSince]
                    properties:
                      caBundle: {type: string, description: "Every CA of workload certificates, as PEM."}
                      issuerSha256: {$ref: "#/components/schemas/Digest", description: Of the DER of the one that signs.}
                      nextSha256: {$ref: "#/components/schemas/Digest", description: Of the one that is being brought in. Any third one is on its way out.}
                      stageSince: {type: string, format: date-time, description: When the present stage began.}
                      unhurriedUntil: {type: string, format: date-time, description: "Nobody asked for the rotation. Until this time, renew nothing and restart nothing only to follow it."}
                      abortedSha256: {$ref: "#/components/schemas/Digest", description: "Of a CA whose rotation was aborted after it had begun to sign, until the next Reissuing. A site may go back from it to an older CA that it still trusts, and takes it again unless the hub made it."}
                      leftBehind: {type: boolean, default: false, description: "A stage ended while some site was late. Go on sending `workloadStageSince`, even with one CA."}
                      awaitsReport: {type: boolean, default: false, description: "A site is being locked out. Go on sending `workloadStageSince`, even with one CA."}
                      crl: {$ref: "#/components/schemas/Crls"}
                      allowedNames: {type: array, items: {type: string}, description: The names that this site has been granted.}
                      replacesSpiffeId: {type: boolean, default: false, description: "A granted `spiffe://` URI takes the place of a certificate's own. If false, the certificate gets both."}
        "400": {$ref: "#/components/responses/Problem", description: "`invalid_request`"}
        "401": {$ref: "#/components/responses/Problem", description: "`identity_required`"}
        "403": {$ref: "#/components/responses/Problem", description: "`identity_refused`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1alpha1/crls:
    post:
      operationId: sendCrls
      summary: Gives back CRLs that the signer has signed and lost. It takes up their entries, and revokes those sites again.
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BothCrls"}
      responses:
        "200":
          description: The signer's CRLs, which now have those entries. A CRL that none of its CAs signed is ignored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BothCrls"}
        "400": {$ref: "#/components/responses/Problem", description: "`invalid_request`"}
        "401": {$ref: "#/components/responses/Problem", description: "`identity_required`"}
        "403": {$ref: "#/components/responses/Problem", description: "`identity_refused`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1alpha1/certificates:
    post:
      operationId: certify
      summary: Signs a workload's certificate. Call it only if the trust check's answer had `workloads`.
      description: |
        The certificate has the DNS name `<service, or else name>.<namespace>.<site>.<trust domain>`, and the URI
        `spiffe://<trust domain>/site/<site>/ns/<namespace>/<name>`. Any other name must be in `allowedNames`.
        Another `spiffe://` URI takes the place of that one, unless the request lists both.
      security: [{identity: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [csr, namespace, name, validitySeconds]
              properties:
                csr: {type: string, maxLength: 16384, description: "PEM, for a P-256 or P-384 key, or RSA of 2048, 3072 or 4096 bits. Only the key is taken from it."}
                namespace: {type: string, description: A DNS label.}
                name: {type: string, description: A DNS label.}
                service: {type: [string, "null"], description: A DNS label.}
                dnsNames: {type: array, items: {type: string}}
                ipAddresses: {type: array, items: {type: string}}
                uris: {type: array, items: {type: string}}
                commonName: {type: [string, "null"], minLength: 1, maxLength: 64}
                organizations: {type: array, items: {type: string, minLength: 1, maxLength: 64}}
                server: {type: boolean, description: "This or `client` must be true."}
                client: {type: boolean}
                validitySeconds: {type: integer, minimum: 10, description: The signer may give less.}
      responses:
        "200":
          description: The certificate.
          content:
            application/json:
              schema:
                type: object
                required: [certificate]
                properties:
                  certificate: {type: string, description: "The leaf, as PEM."}
        "400": {$ref: "#/components/responses/Problem", description: "`invalid_request` or `invalid_csr`"}
        "401": {$ref: "#/components/responses/Problem", description: "`identity_required`"}
        "403": {$ref: "#/components/responses/Problem", description: "`identity_refused` or `name_not_allowed`"}
        "404": {$ref: "#/components/responses/Problem", description: "`not_offered`"}
        "429": {$ref: "#/components/responses/Problem", description: "`rate_limited`"}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: health
      responses:
        "200": {description: It runs.}
  /readyz:
    get:
      operationId: readiness
      responses:
        "200": {description: It can sign.}
        "503": {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The invite's token.}
    identity: {type: mutualTLS, description: The site's present identity.}
  schemas:
    Digest: {type: string, pattern: "^([0-9a-f]{64})?$", description: "A SHA-256 in hex, or empty if it is not known yet."}
    Crls: {type: string, description: "The CRL of each CA that has one, as PEM. Never replace a CRL by one with a lower number, nor by one that drops a certificate which may still be valid."}
    BothCrls:
      type: object
      properties:
        crl: {$ref: "#/components/schemas/Crls"}
        workloadCrl: {$ref: "#/components/schemas/Crls"}
  requestBodies:
    Request:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [csr]
            properties:
              csr: {type: string, maxLength: 16384, description: "PEM, for a P-256 or P-384 key. Only the key is taken from it."}
  responses:
    Issued:
      description: An identity.
      content:
        application/json:
          schema:
            type: object
            required: [id, certificate, caCertificate, spiffeId, publicKeySha256]
            properties:
              id: {type: string, description: Names the site's record.}
              certificate: {type: string, description: "The leaf, then any intermediate CAs, as PEM."}
              caCertificate: {type: string, description: "Exactly one CA, the issuer, as PEM."}
              spiffeId: {type: string, examples: ["spiffe://grid.internal/site/east"]}
              publicKeySha256: {$ref: "#/components/schemas/Digest", description: Of the key's DER SubjectPublicKeyInfo.}
              caBundle: {type: string, description: "Every CA to trust, with those above it, as PEM."}
              trustCheckSeconds: {type: integer, minimum: 1, description: "How often to call `/v1alpha1/trust`."}
    Problem:
      description: Any route may also answer 408 `timeout`, 413 `invalid_csr`, 500 `internal` or 503 `busy`.
      content:
        application/json:
          schema:
            type: object
            required: [error, message]
            properties:
              error: {type: string}
              message: {type: string}
