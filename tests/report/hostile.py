MARKUP = """</script><img src=x onerror="alert(1)"> **b** [l](x) `c` 'q' a|b &amp; {{ 7*7 }} é"""
FORMULA = '=SUM(1,"2")'
