"""What separate inputs must agree on before they are imaged as one sky."""
