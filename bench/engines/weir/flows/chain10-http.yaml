name: chain10-http
inputs: { n: integer }
steps:
  - id: s1
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ inputs.n }}" } }
    returns: { n: integer }
  - id: s2
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s1.output.data.n }}" } }
    returns: { n: integer }
  - id: s3
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s2.output.data.n }}" } }
    returns: { n: integer }
  - id: s4
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s3.output.data.n }}" } }
    returns: { n: integer }
  - id: s5
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s4.output.data.n }}" } }
    returns: { n: integer }
  - id: s6
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s5.output.data.n }}" } }
    returns: { n: integer }
  - id: s7
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s6.output.data.n }}" } }
    returns: { n: integer }
  - id: s8
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s7.output.data.n }}" } }
    returns: { n: integer }
  - id: s9
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s8.output.data.n }}" } }
    returns: { n: integer }
  - id: s10
    use: http
    with: { url: "http://127.0.0.1:9090/", method: POST, json: { n: "${{ steps.s9.output.data.n }}" } }
    returns: { n: integer }
output: { result: "${{ steps.s10.output.data.n }}" }
